#!/usr/bin/env bash
# Sets up, builds and runs the tests: all of them, or only those that need a GPU.
#   tools/test.sh [gpu] [CMAKE_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

selection=(--parallel "$(nproc)")
if [[ ${1:-} == gpu ]]; then
  selection=(-L gpu)
  shift
fi
tools/setup.sh "$@"
ctest --test-dir build --output-on-failure --no-tests=error "${selection[@]}"
