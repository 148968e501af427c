#pragma once

#include "compiler/plan/builder.h"
#include "ir/text.h"

namespace upfuse::compiler {

/// Indented lines of C++.
class Code {
 public:
  explicit Code(size_t depth = 1) : depth_(depth) {}

  template <class... Parts>
  void line(const Parts&... parts) {
    const std::string text = str(parts...);
    text_ += str(std::string(text[0] == '#' ? 0 : 2 * depth_, ' '), text, "\n");
  }
  void line() { text_ += "\n"; }
  /// A line that ends with an opening brace.
  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., " {");
    ++depth_;
  }
  void close(std::string_view after = "") {
    --depth_;
    line("}", after);
  }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_;
};

/// Writes one kernel: a struct `Kernel` of its arguments, settings and expressions, and an entry point.
class KernelWriter {
 public:
  explicit KernelWriter(PlanBuilder& builder) : builder_(builder) {}

  [[nodiscard]] PlanBuilder& builder() const { return builder_; }
  /// The members of `Kernel`.
  Code& code() { return code_; }
  /// Declarations that stand before it.
  std::string preamble;

  /// Each makes the buffer an argument and returns its name.
  std::string read(BufferId id);
  std::string write(BufferId id);

  /// `static constexpr TYPE a = 1, b = 2;`
  void constants(std::string_view type, const std::vector<std::pair<std::string_view, std::string>>& values);
  /// A size as a member function, since it may depend on the dims.
  void size_function(std::string_view type, std::string_view name, const std::string& value);

  struct Entry {
    std::string name;
    std::vector<std::string> headers;
    /// The statement that runs the kernel `k`.
    std::string statement;
    int64_t blocks_per_sm = 1;
  };
  /// `kernel` holds the launch geometry. Appends the step to the plan.
  Step& finish(const Entry& entry, Kernel kernel, const std::vector<ir::NodeId>& nodes);

 private:
  PlanBuilder& builder_;
  Code code_;
  std::vector<BufferId> buffers_, writes_;
};

const char* device_type(DType dtype);
/// Every bit survives.
std::string float_literal(float value);
/// A size that fits an axis, as an `int` expression.
std::string int_text(const Size& size);

}  // namespace upfuse::compiler
