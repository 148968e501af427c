#!/usr/bin/env bash
# Sets up and builds the program, then runs a spec and verifies the result.
#   tools/run.sh [SPEC [OPTION...]]
set -euo pipefail
root=$(dirname "$0")/..

"$root/tools/setup.sh" --program-only >&2
exec "$root/build/bin/upfuse" run "${1:-$root/specs/examples/upsample.yaml}" --verify "${@:2}"
