"""The extension shares a process, and so its C++ library, with other packages."""

import subprocess
import sys

PRINT_LIBRARY = "print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libstdc++.so' in line})"


def cpp_library_after(statement):
    command = [sys.executable, "-c", f"{statement}; {PRINT_LIBRARY}"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def test_upfuse_before_torch_takes_the_cpp_library_that_torch_would():
    library = cpp_library_after("import torch")
    assert len(library) == 1
    assert cpp_library_after("import upfuse, torch") == library
