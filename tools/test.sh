#!/usr/bin/env bash
# Sets up, builds and runs the tests: the usual ones, only those that need a GPU, or those of other packages' models.
#   tools/test.sh [gpu | models] [CMAKE_OPTION...]
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

suite=usual
[[ ${1:-} != gpu && ${1:-} != models ]] || { suite=$1 && shift; }
install_python "$suite"
set_up "$@" -DUPFUSE_PYTHON=ON "-DPython_EXECUTABLE=$python"
case $suite in
  usual) ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)" ;;
  gpu) ctest --test-dir build --output-on-failure --no-tests=error -L gpu ;;
  models)
    install_packages espeak-ng
    "$python" -m pip install --quiet --disable-pip-version-check transformers diffusers monai huggingface_hub
    UPFUSE_PROGRAM=build/bin/upfuse PYTHONPATH=build/python "$python" -m pytest -q tests/python -m models
    ;;
esac
