#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace upfuse::ir {

/// A scalar function of `x` and up to two more operands, `a` and `b`.
struct Function {
  enum Use {
    Unary,     ///< an op of the format; `a` and `b` are its `parameters`
    Binary,    ///< an op of the format; `a` is its `other`
    Internal,  ///< made by another op or by a pass
  };
  struct Parameter {
    std::string_view name;
    double fallback;
  };

  std::string_view name;
  Use use;
  /// What kernels compute, with $x, $a and $b for the operands. It is an operator between two of them, or
  /// a call of what compiler/device/math.cuh defines.
  std::string_view formula;
  /// The definition, for the CPU reference.
  double (*evaluate)(double x, double a, double b);
  /// Roughly the instructions that the formula takes, for the cost model.
  int cost = 1;
  std::vector<Parameter> parameters = {};

  [[nodiscard]] int operands() const;
};

std::span<const Function> functions();
const Function& function_named(std::string_view name);

}  // namespace upfuse::ir
