#include <doctest/doctest.h>

#include <random>

#include "ir/size.h"
#include "ir/text.h"
#include "tests/support/checks.h"
#include "upfuse/upfuse.h"

namespace upfuse::test {
namespace {

constexpr int64_t kHintA = 6, kHintB = 4, kHintC = 2;

Spec with_conditions(const std::string& conditions) {
  return Spec::from_string(str("dims: {a: ", kHintA, ", b: ", kHintB, ", c: ", kHintC, "}\n",
                               "inputs: {x: [a, b], y: [c]}\nconditions:\n  - ", conditions, "\nops: [relu]\n"),
                           "up.yaml");
}

std::string refusal_at(const Spec& spec, int64_t a, int64_t b) {
  return error_of([&] { (void)spec.outputs({{"a", a}, {"b", b}}); });
}

/// A formula's text, and what it means. A condition is 0 or 1.
struct Formula {
  std::string text;
  std::function<int64_t(int64_t, int64_t)> at;
};

class RandomFormulas {
 public:
  Formula condition(int depth) {
    if (depth == 0 || below(2) == 0) {
      const Formula left = number(2);
      const Formula right = number(1);
      return one_of({joined(left, "<", right, std::less()), joined(left, "<=", right, std::less_equal()),
                     joined(left, ">", right, std::greater()), joined(left, ">=", right, std::greater_equal()),
                     joined(left, "==", right, std::equal_to()), joined(left, "!=", right, std::not_equal_to())});
    }
    const Formula left = condition(depth - 1);
    const Formula right = condition(depth - 1);
    return one_of(
        {joined(left, "and", right, std::logical_and()), joined(left, "or", right, std::logical_or()), negated(left)});
  }

  static Formula negated(const Formula& formula) {
    return {str("(not ", formula.text, ")"), [=](int64_t a, int64_t b) { return formula.at(a, b) == 0; }};
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  Formula one_of(const std::vector<Formula>& choices) { return choices[below(std::ssize(choices))]; }

  static Formula literal(int64_t value) {
    return {str(value), [=](int64_t, int64_t) { return value; }};
  }

  static Formula joined(const Formula& left, const std::string& sign, const Formula& right,
                        const std::function<int64_t(int64_t, int64_t)>& work) {
    const bool is_call = sign == "min" || sign == "max";
    return {is_call ? str(sign, "(", left.text, ", ", right.text, ")")
                    : str("(", left.text, " ", sign, " ", right.text, ")"),
            [=](int64_t a, int64_t b) { return work(left.at(a, b), right.at(a, b)); }};
  }

  Formula number(int depth) {
    if (depth == 0) {
      return one_of({literal(below(13) - 4), {"a", [](int64_t a, int64_t) { return a; }}, {"b", [](int64_t, int64_t b) {
                                                                                             return b;
                                                                                           }}});
    }
    const Formula left = number(depth - 1);
    const Formula right = number(depth - 1);
    const Formula divisor = literal(1 + below(5));
    return one_of({joined(left, "+", right, std::plus()), joined(left, "-", right, std::minus()),
                   joined(left, "*", number(0), std::multiplies()),
                   joined(left, "min", right, [](int64_t x, int64_t y) { return std::min(x, y); }),
                   joined(left, "max", right, [](int64_t x, int64_t y) { return std::max(x, y); }),
                   joined(left, "//", divisor, [](int64_t x, int64_t y) { return floor_div(x, y); }),
                   joined(left, "%", divisor, [](int64_t x, int64_t y) { return (x % y + y) % y; })});
  }

  std::mt19937 random_{1};
};

void check_meaning(const Spec& spec, const Formula& formula) {
  for (int64_t a = 0; a < 10; ++a) {
    for (int64_t b = 1; b < 8; ++b) {
      REQUIRE_MESSAGE(refusal_at(spec, a, b).empty() == (formula.at(a, b) != 0), formula.text, " at ", a, ", ", b);
    }
  }
}

}  // namespace

TEST_SUITE("conditions") {
  TEST_CASE("a run that breaks a condition is refused with its text") {
    const Spec spec = with_conditions("a > 2\n  - b % 2 == 0");
    CHECK(refusal_at(spec, 3, 8) == "");
    CHECK(refusal_at(spec, 3, 7) == "with a = 3, b = 7, c = 2: the condition 'b % 2 == 0' does not hold");
    const Tensors small{{"x", {{1, 2}, {0, 0}}}, {"y", {{1}, {0}}}};
    check_contains(error_of([&] { (void)spec.run_on_cpu(small); }), "the condition 'a > 2' does not hold");
  }

  TEST_CASE("operators bind as in Python") {
    const std::vector<Formula> formulas{
        {"2 < a <= b + 3", [](int64_t a, int64_t b) { return 2 < a && a <= b + 3; }},
        {"a - b - 1 > 0", [](int64_t a, int64_t b) { return a - b > 1; }},
        {"-a // 4 == -2", [](int64_t a, int64_t) { return a >= 5 && a <= 8; }},
        {"1 + a * 3 // 2 % 5 == 5", [](int64_t a, int64_t) { return a * 3 / 2 % 5 == 4; }},
        {"a == 1 or not a < 3 and b == 4", [](int64_t a, int64_t b) { return a == 1 || (a >= 3 && b == 4); }},
        {"min(a, b, 5) == 4", [](int64_t a, int64_t b) { return std::min(a, b) == 4; }},
    };
    for (const Formula& formula : formulas) check_meaning(with_conditions(formula.text), formula);
  }

  TEST_CASE("a random condition refuses just the dims at which it is false") {
    RandomFormulas formulas;
    int checked = 0;
    for (int trial = 0; trial < 300; ++trial) {
      Formula formula = formulas.condition(1);
      if (formula.at(kHintA, kHintB) == 0) formula = RandomFormulas::negated(formula);
      if (contains(error_of([&] { with_conditions(formula.text); }), "might not fit 64 bits")) continue;
      check_meaning(with_conditions(formula.text), formula);
      ++checked;
    }
    CHECK(checked > 250);
  }

  TEST_CASE("a bad condition is refused at its place, with the cause") {
    const std::vector<std::pair<std::string, std::string>> cases{
        {"a > 6", "does not hold for the sizes in dims"},
        {"a + 1", "expected a comparison, not a number"},
        {"(a > 1) + 1 > 0", "expected a number, not a comparison"},
        {"a = 6", "compare with =="},
        {"a / 2 > 1", "divide with //"},
        {"a ** 2 > 1", "not '**'"},
        {"a >", "not the end"},
        {"(a > 1", "expected ')'"},
        {"length > 1", "'length' is not a name from dims"},
        {"abs(a) > 1", "the only functions are min and max"},
        {"a % b == 2", "a divisor must be a fixed, positive number"},
        {"a // 0 > 1", "a divisor must be a fixed, positive number"},
        {"a > 1.5", "expected an operator, not '.'"},
        {"a < 9999999999999999999999", "at most 12 digits"},
        {"a * b * c > 1", "might not fit 64 bits"},
        {std::string(100, '(') + "a > 1" + std::string(100, ')'), "nests more than"},
    };
    for (const auto& entry : cases) {
      const std::string refusal = error_of([&] { with_conditions(entry.first); });
      check_contains(refusal, "up.yaml:4:5: error: ");
      check_contains(refusal, entry.second);
    }
    const std::string too_many = join(std::vector<std::string>(257, "a > 1"), "\n  - ");
    check_contains(error_of([&] { with_conditions(too_many); }), "at most 256 conditions");
  }

  TEST_CASE("the limit on an input's elements comes before a product of its dims") {
    const Spec spec = with_conditions("a * b * 100000 > 0");
    check_contains(refusal_at(spec, 1 << 29, 1 << 29), "'x' has more than");
  }
}

}  // namespace upfuse::test
