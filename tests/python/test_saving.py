import os

import pytest
import torch
from support import up

import upfuse


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """In a folder that holds an earlier pair of files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.yaml").write_text("old spec")
    (tmp_path / "m.safetensors").write_text("old weights")
    return upfuse.from_torch(up(), [torch.randn(1, 4, 3, 3)])


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("spec", "weights", "message"),
    [
        ("m.yaml", "m.yaml", "a file each"),
        ("new", "./new", "a file each"),
        ("m.yaml", "soft", "a file each"),
        ("hard", "m.yaml", "a file each"),
        ("m.yaml", "missing/m.safetensors", "cannot write 'missing/m.safetensors'"),
        ("missing/m.yaml", "m.safetensors", "cannot write 'missing/m.yaml'"),
        (".", "m.safetensors", "cannot write '.'"),
    ],
)
def test_a_failed_save_changes_no_file(spec, weights, message, imported, tmp_path):
    os.symlink("m.yaml", "soft")
    os.link("m.yaml", "hard")
    before = files_in(tmp_path)
    with pytest.raises(upfuse.Error, match=message):
        imported.save(spec, weights)
    assert files_in(tmp_path) == before


def test_a_save_keeps_links_and_permissions(imported, tmp_path):
    os.symlink("m.yaml", "soft")
    os.chmod("m.yaml", 0o600)
    imported.save("soft", "m.safetensors")
    assert (tmp_path / "m.yaml").read_text() == imported.yaml
    assert os.stat("m.yaml").st_mode & 0o777 == 0o600
    assert upfuse.load_safetensors("m.safetensors").keys() == imported.weights.keys()
    assert files_in(tmp_path).keys() == {"m.yaml", "m.safetensors", "soft"}
