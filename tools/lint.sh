#!/usr/bin/env bash
# Installs the linters and runs them all on the tracked files. Fails if any of them does.
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

# Prints the command for a clang tool: version 14 where there is one, since other versions judge differently.
clang_tool() {
  if ! command -v "$1-14" >/dev/null; then
    { install_packages "$1-14" || install_packages "$1"; } >&2
  fi
  command -v "$1-14" || command -v "$1"
}

install_python_linters() {
  make_venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check 'ruff==0.17.*' 'mypy==2.5.*' types-PyYAML
}

tracked() { git ls-files -z -- "$@"; }

venv=.deps/linters
command -v git >/dev/null || install_packages git
clang_format=$(clang_tool clang-format)
clang_tidy=$(clang_tool clang-tidy)
install_python_linters
# clang-tidy needs the compile commands and the generated headers.
install_python
set_up --program-only -DUPFUSE_PYTHON=ON "-DPython_EXECUTABLE=$python"

failed=()
tools/check_includes.sh || failed+=("include cycles")
tracked '*.cpp' '*.h' '*.cuh' | xargs -0 "$clang_format" --dry-run -Werror || failed+=(clang-format)
tracked '*.py' '*.pyi' | xargs -0 "$venv/bin/ruff" check || failed+=("ruff check")
tracked '*.py' '*.pyi' | xargs -0 "$venv/bin/ruff" format --check || failed+=("ruff format")
tracked '*.py' '*.pyi' ':!tests' | xargs -0 "$venv/bin/mypy" || failed+=(mypy)
tracked '*.cpp' | xargs -0 -n 1 -P "$(nproc)" "$clang_tidy" -p build --quiet --warnings-as-errors='*' || failed+=(clang-tidy)
if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
echo "All linters passed"
