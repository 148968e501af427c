#include "ir/spec/formula.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/spec/limits.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

/// Leaves room for the differences that Size takes of its parts.
constexpr double kLargestValue = 0x1p61;

constexpr std::array kRelations{"==", "!=", "<", "<=", ">", ">="};
/// Tokens of two characters. `**` is one only so that an error can quote it.
constexpr std::array kPairs{"//", "**", "==", "!=", "<=", ">="};

/// How large a formula, or any part of it, can get at a run.
struct Growth {
  double largest;
  /// It is also at most `factor` times the product of these dims, each taken as at least 1. They are sorted.
  double factor;
  std::vector<int> dims = {};
  /// Size joins nested quotients by scaling the outer dividend with the inner divisors.
  double divisors = 1;
};

Growth growth_of_sum(const Growth& a, const Growth& b) {
  Growth sum{a.largest + b.largest, a.factor + b.factor, {}, std::max(a.divisors, b.divisors)};
  std::set_union(a.dims.begin(), a.dims.end(), b.dims.begin(), b.dims.end(), std::back_inserter(sum.dims));
  return sum;
}

/// Whether one input has all these dims, so that the limit on its elements bounds their product.
bool span_one_input(const std::vector<int>& dims, const Spec& spec) {
  return llvm::any_of(spec.values, [&](const Value& value) {
    return value.role == Value::Input && llvm::all_of(dims, [&](int dim) {
             return llvm::count(value.shape, Size::dim(dim, spec.dim_hints[dim])) >= llvm::count(dims, dim);
           });
  });
}

Growth growth_of_product(const Growth& a, const Growth& b, const Spec& spec) {
  Growth product{a.largest * b.largest, a.factor * b.factor, {}, std::max(a.divisors, b.divisors)};
  std::merge(a.dims.begin(), a.dims.end(), b.dims.begin(), b.dims.end(), std::back_inserter(product.dims));
  if (!a.dims.empty() && !b.dims.empty() && span_one_input(product.dims, spec))
    product.largest = std::min(product.largest, product.factor * kMaxElements);
  return product;
}

struct Expression {
  /// A condition is true where this is not negative.
  Size size;
  Growth growth;
  bool is_condition = false;
};

Expression constant(int64_t value) {
  const double magnitude = std::max(1.0, std::abs(static_cast<double>(value)));
  return {value, {magnitude, magnitude}};
}

bool is_word_character(char c) { return llvm::isAlnum(c) || c == '_' || !llvm::isASCII(c); }

class Parser {
 public:
  Parser(const Item& item, const Spec& spec) : item_(item), spec_(spec), rest_(item.text()) { advance(); }

  Size whole_condition() {
    const Expression result = disjunction();
    if (!token_.empty()) unexpected("an operator");
    return condition(result).size;
  }

  Size whole_number() {
    const Expression result = disjunction();
    if (!token_.empty()) unexpected("an operator");
    return number(result).size;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const { item_.fail(str("in ", quote(item_.text()), ": ", cause)); }

  [[noreturn]] void unexpected(const std::string& wanted) const {
    const char* advice = token_ == "/" ? "; divide with //" : token_ == "=" ? "; compare with ==" : "";
    refuse(str("expected ", wanted, ", not ", token_.empty() ? "the end" : quote(token_), advice));
  }

  void advance() {
    rest_ = rest_.ltrim();
    token_ = rest_.take_while(is_word_character);
    if (token_.empty()) {
      token_ = rest_.take_front(llvm::is_contained(kPairs, rest_.take_front(2)) ? 2 : 1);
    }
    rest_ = rest_.drop_front(token_.size());
  }

  bool accept(llvm::StringRef token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(llvm::StringRef token) {
    if (!accept(token)) unexpected(quote(token));
  }

  [[nodiscard]] Expression number(Expression value) const {
    if (value.is_condition) refuse("expected a number, not a comparison");
    return value;
  }

  [[nodiscard]] Expression condition(Expression value) const {
    if (!value.is_condition) refuse("expected a comparison, not a number");
    return value;
  }

  void require_fit(double largest) const {
    if (largest > kLargestValue) refuse("its value might not fit 64 bits");
  }

  /// Each step is checked before Size works it out, and is cheap since its operands were checked.
  template <class Work>
  [[nodiscard]] Expression step(const Growth& growth, bool is_condition, const Work& work) const {
    require_fit(growth.largest);
    const Size size = work();
    if (size.operations() > kMaxFormulaOperations)
      refuse(str("it takes more than ", kMaxFormulaOperations, " operations to work out"));
    return {size, growth, is_condition};
  }

  [[nodiscard]] Expression add(const Expression& a, const Expression& b, int sign) const {
    return step(growth_of_sum(a.growth, b.growth), false, [&] { return a.size + b.size * sign; });
  }

  [[nodiscard]] Expression multiply(const Expression& a, const Expression& b) const {
    return step(growth_of_product(a.growth, b.growth, spec_), false, [&] { return a.size * b.size; });
  }

  [[nodiscard]] Expression divide(const Expression& a, const Expression& b, bool wants_remainder) const {
    const int64_t divisor = b.size.hint();
    if (!b.size.is_fixed() || divisor < 1) refuse("a divisor must be a fixed, positive number");
    require_fit(a.growth.largest * a.growth.divisors);
    Growth growth = wants_remainder ? growth_of_sum(growth_of_sum(a.growth, a.growth), b.growth) : a.growth;
    growth.divisors *= static_cast<double>(divisor);
    require_fit(growth.divisors);
    return step(growth, false,
                [&] { return wants_remainder ? floor_mod(a.size, divisor) : floor_div(a.size, divisor); });
  }

  /// Of conditions, the least is `and`, and the greatest is `or`.
  [[nodiscard]] Expression extreme(const Expression& a, const Expression& b, bool wants_least) const {
    return step(growth_of_sum(a.growth, b.growth), a.is_condition,
                [&] { return wants_least ? min(a.size, b.size) : max(a.size, b.size); });
  }

  [[nodiscard]] Expression at_least(const Expression& a, const Expression& b) const {
    Expression slack = add(a, b, -1);
    slack.is_condition = true;
    return slack;
  }

  [[nodiscard]] Expression negated(const Expression& value) const { return at_least(constant(-1), value); }

  [[nodiscard]] Expression compare(const Expression& a, llvm::StringRef relation, const Expression& b) const {
    if (relation == ">=") return at_least(a, b);
    if (relation == "<=") return at_least(b, a);
    if (relation == "<") return negated(at_least(a, b));
    if (relation == ">") return negated(at_least(b, a));
    const Expression equal = extreme(at_least(a, b), at_least(b, a), true);
    return relation == "==" ? equal : negated(equal);
  }

  // The grammar, from the loosest operator to the tightest.

  Expression disjunction() {
    if (++depth_ > kMaxNesting) refuse(str("it nests more than ", kMaxNesting, " deep"));
    Expression result = conjunction();
    while (accept("or")) result = extreme(condition(result), condition(conjunction()), false);
    --depth_;
    return result;
  }

  Expression conjunction() {
    Expression result = negation();
    while (accept("and")) result = extreme(condition(result), condition(negation()), true);
    return result;
  }

  Expression negation() {
    int count = 0;
    while (accept("not")) ++count;
    Expression result = comparison();
    while (count-- > 0) result = negated(condition(result));
    return result;
  }

  Expression comparison() {
    Expression left = sum();
    std::optional<Expression> chain;
    while (llvm::is_contained(kRelations, token_)) {
      const llvm::StringRef relation = token_;
      advance();
      const Expression right = number(sum());
      const Expression link = compare(number(left), relation, right);
      chain = chain ? extreme(*chain, link, true) : link;
      left = right;
    }
    return chain.value_or(left);
  }

  Expression sum() {
    Expression result = term();
    while (token_ == "+" || token_ == "-") {
      const int sign = token_ == "+" ? 1 : -1;
      advance();
      result = add(number(result), number(term()), sign);
    }
    return result;
  }

  Expression term() {
    Expression result = signed_operand();
    while (token_ == "*" || token_ == "//" || token_ == "%") {
      const llvm::StringRef operation = token_;
      advance();
      const Expression right = number(signed_operand());
      result = operation == "*" ? multiply(number(result), right) : divide(number(result), right, operation == "%");
    }
    return result;
  }

  Expression signed_operand() {
    std::optional<int> sign;
    for (; token_ == "+" || token_ == "-"; advance()) sign = sign.value_or(1) * (token_ == "-" ? -1 : 1);
    return sign ? multiply(number(operand()), constant(*sign)) : operand();
  }

  Expression operand() {
    if (accept("(")) {
      Expression inner = disjunction();
      expect(")");
      return inner;
    }
    const llvm::StringRef word = token_;
    if (word.empty() || !is_word_character(word[0])) unexpected("a number or a name from dims");
    advance();
    if (llvm::isDigit(word[0])) return literal(word);
    return accept("(") ? call(word) : dim(word);
  }

  Expression call(llvm::StringRef name) {
    if (name != "min" && name != "max") refuse(str("the only functions are min and max, not ", quote(name)));
    Expression result = number(disjunction());
    expect(",");
    do {
      result = extreme(result, number(disjunction()), name == "min");
    } while (accept(","));
    expect(")");
    return result;
  }

  [[nodiscard]] Expression literal(llvm::StringRef word) const {
    int64_t value = 0;
    if (word.size() > kMaxFormulaDigits || (word.size() > 1 && word[0] == '0') || word.getAsInteger(10, value)) {
      refuse(str(quote(word), " is not a whole number of at most ", kMaxFormulaDigits, " digits, with no leading 0"));
    }
    return constant(value);
  }

  [[nodiscard]] Expression dim(llvm::StringRef name) const {
    const std::vector<std::string>& names = spec_.dim_names;
    const auto index = static_cast<int>(llvm::find(names, name) - names.begin());
    if (index == std::ssize(names)) refuse(str(quote(name), " is not a name from dims", suggestion(name, names)));
    return {Size::dim(index, spec_.dim_hints[index]), {kMaxAxis, 1, {index}}};
  }

  const Item& item_;
  const Spec& spec_;
  llvm::StringRef token_, rest_;
  int depth_ = 0;
};

}  // namespace

Size read_condition(const Item& item, const Spec& spec) { return Parser(item, spec).whole_condition(); }
Size read_formula(const Item& item, const Spec& spec) { return Parser(item, spec).whole_number(); }

}  // namespace upfuse::ir
