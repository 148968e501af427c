#!/usr/bin/env bash
# Sets up, builds and runs the tests: all of them, or only those that need a GPU.
#   tools/test.sh [gpu] [CMAKE_OPTION...]
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

selection=(--parallel "$(nproc)")
install_python "${1:-}"
if [[ ${1:-} == gpu ]]; then
  selection=(-L gpu)
  shift
fi
set_up "$@" -DUPFUSE_PYTHON=ON "-DPython_EXECUTABLE=$python"
ctest --test-dir build --output-on-failure --no-tests=error "${selection[@]}"
