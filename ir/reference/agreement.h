#pragma once

#include "ir/spec/spec.h"

namespace upfuse::ir {

/// |got - expected| / |expected - mean(expected)|. Dividing by the spread keeps a constant from passing where all
/// outputs are near one value. Infinite where the two disagree on a NaN or an infinity.
double relative_error(std::span<const float> got, std::span<const float> expected);

/// The relative error that rounding alone may cause in the spec's number format.
double tolerance(const Spec& spec);

}  // namespace upfuse::ir
