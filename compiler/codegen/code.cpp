#include "compiler/codegen/code.h"

#include <cmath>

namespace upfuse::compiler {

void Code::close(std::string_view after) {
  --depth_;
  line("}", after);
}

void Code::close_with(const std::string& result, std::string_view after) {
  constexpr size_t kLongestLine = 120;
  const std::string ending = str(" return ", result, "; }", after);
  if (opened_at_ != text_.size() || opened_at_ - text_.rfind('\n', opened_at_ - 2) + ending.size() > kLongestLine) {
    line("return ", result, ";");
    return close(after);
  }
  --depth_;
  text_.insert(opened_at_ - 1, ending);
}

void Code::heading(std::string_view text) {
  line();
  line("// ", text);
}

void Code::constants(std::string_view type, const std::vector<std::pair<std::string_view, std::string>>& values) {
  std::vector<std::string> parts;
  parts.reserve(values.size());
  for (const auto& [name, value] : values) parts.push_back(str(name, " = ", value));
  line("static constexpr ", type, " ", join(parts), ";");
}

void Code::size_function(std::string_view type, std::string_view name, const std::string& value) {
  line("UPFUSE_INLINE ", type, " ", name, "() const { return ", value, "; }");
}

void Code::table(const std::string& declaration, const std::vector<std::string>& entries) {
  constexpr size_t kPerLine = 5;
  if (entries.size() <= kPerLine) return line(declaration, "[] = ", braced(entries), ";");
  open(declaration, "[] =");
  for (size_t i = 0; i < entries.size(); i += kPerLine)
    line(join(std::span(entries).subspan(i, std::min(kPerLine, entries.size() - i))), ",");
  close(";");
}

const char* device_type(DType dtype) { return dtype == DType::Float32 ? "float" : name_of(dtype); }

std::string float_literal(float value) {
  if (std::isnan(value)) return "not_a_number()";
  if (std::isinf(value)) return value > 0 ? "infinity()" : "-infinity()";
  const std::string digits = exact_text(value);
  return str(digits, digits.find_first_of(".e") == std::string::npos ? ".0" : "", "f");
}

}  // namespace upfuse::compiler
