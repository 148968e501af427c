#pragma once

#include "compiler/codegen/kernel_writer.h"
#include "compiler/tiles/tiling.h"

namespace upfuse::compiler {

/// Writes the constants and sizes that tile.cuh and staged_store.cuh read from a kernel's struct.
void write_tile_settings(KernelWriter& writer, const TileProblem& problem, const Tiling& tiling);

}  // namespace upfuse::compiler
