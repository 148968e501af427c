#pragma once

// Arithmetic and conditions on a spec's dims, in Python's syntax. Errors point at `item`.

#include "ir/spec/document.h"
#include "ir/spec/spec.h"

namespace upfuse::ir {

/// Such as `length % 2 == 0 or length < 8`, as a formula that is negative just where the condition is false.
/// It fits 64 bits for all dims at which the inputs of `spec` are within the limits.
Size read_condition(const Item& item, const Spec& spec);

/// A whole number, such as `(height - 2 * width) // 2`. It fits 64 bits likewise.
Size read_formula(const Item& item, const Spec& spec);

}  // namespace upfuse::ir
