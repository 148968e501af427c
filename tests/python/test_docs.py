import re

from support import ROOT


def test_the_examples_of_the_manual(device, tmp_path, monkeypatch, regions):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        if device == "cpu":
            code = code.replace('"cuda"', '"cpu"').replace('"upfuse"', '"upfuse", options={"cpu_reference": True}')
        if device == "cuda" or "cupy" not in code:
            exec(code, names)
    assert regions() == [["conv_transpose2d", "batch_norm", "relu"]] * 2
    assert names["y"].shape == (2, 8, 24, 24)
