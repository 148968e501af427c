#pragma once

#include <nanobind/nanobind.h>

#include "upfuse/progress.h"

namespace upfuse::python {

/// Draws the progress bar, and lets Ctrl-C through. It runs on the caller's thread, while that has released the GIL.
void watch(const Progress& progress);

/// Streams, tiles and batches of unequal lengths.
void define_pieces(nanobind::module_& module);

}  // namespace upfuse::python
