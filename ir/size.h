#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace llvm {
class raw_ostream;
}

namespace upfuse {

using Ints = std::vector<int64_t>;

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
int64_t product(std::span<const int64_t> factors);

/// A whole number that is either fixed or a formula of the spec's `dims`.
class Size {
 public:
  Size(int64_t value = 0) : constant_(value) {}
  static Size dim(int index, int64_t hint);

  [[nodiscard]] bool is_fixed() const { return terms_.empty(); }
  /// The value at the sizes that the spec tunes for.
  [[nodiscard]] int64_t hint() const;
  [[nodiscard]] int64_t at(std::span<const int64_t> dims) const;
  [[nodiscard]] bool is_multiple_of(int64_t divisor) const;
  /// A C++ expression in `dim0`, `dim1`, ..., or in `names` when given.
  [[nodiscard]] std::string text(std::span<const std::string> names = {}) const;
  /// For storing: "3 dim0 2 * +".
  [[nodiscard]] std::string postfix() const;
  /// Empty if `text` is no such formula of dims with these hints.
  static std::optional<Size> from_postfix(std::string_view text, std::span<const int64_t> hints);

  /// True when equal for all dims.
  friend bool operator==(const Size& a, const Size& b);
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size floor_div(const Size& a, int64_t divisor);
  friend Size min(const Size& a, const Size& b);
  friend Size max(const Size& a, const Size& b);

 private:
  struct Atom;
  struct Term {
    int64_t coefficient;
    std::shared_ptr<const Atom> atom;
  };
  static Size of(Atom atom);

  // A sum of terms, sorted by atom so that equal linear formulas compare equal.
  std::vector<Term> terms_;
  int64_t constant_;
};

inline Size operator-(const Size& a, const Size& b) { return a + b * -1; }
inline Size ceil_div(const Size& a, int64_t divisor) { return floor_div(a + (divisor - 1), divisor); }
llvm::raw_ostream& operator<<(llvm::raw_ostream& out, const Size& size);

using Shape = std::vector<Size>;

Size elements(const Shape& shape);
Ints hints(const Shape& shape);
Ints evaluate(const Shape& shape, std::span<const int64_t> dims);

/// Something that run-time dims must satisfy: `slack` is not negative.
struct Constraint {
  Size slack;
  std::string complaint;
};

}  // namespace upfuse
