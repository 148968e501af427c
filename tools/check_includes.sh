#!/usr/bin/env bash
# Fails, and names the folders, if includes between folders form a cycle.
set -euo pipefail
cd "$(dirname "$0")/.."

# Kernels include their headers by name alone, and the public headers are all under upfuse/.
git ls-files -z '*.cpp' '*.h' '*.cuh' ':!tests/host/*.cuh' | xargs -0 awk '
  function folder(path) { sub("/[^/]*$", "", path); return path }
  FNR == 1 { name = FILENAME; sub(".*/include/", "", name); if (name ~ /cuh$/) sub(".*/", "", name); home[name] = folder(FILENAME) }
  /^#include "/ { split($0, parts, "\""); uses[folder(FILENAME) SUBSEP parts[2]] = 1 }
  END { for (use in uses) { split(use, pair, SUBSEP); if (pair[2] in home) print pair[1], home[pair[2]] } }' |
  tsort >/dev/null
