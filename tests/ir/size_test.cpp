#include "ir/size.h"

#include <doctest/doctest.h>

#include <functional>
#include <random>

namespace upfuse::test {
namespace {

/// A formula of two dims and two coordinates, beside the plain arithmetic that it stands for.
struct Drawn {
  Size size;
  std::function<int64_t(const Ints& dims, const Ints& coordinates)> value;
};

constexpr int64_t kExtent = 6;

Drawn draw(std::mt19937& random, int depth) {
  const int64_t number = static_cast<int64_t>(random() % 13) - 4;
  const int which = static_cast<int>(random() % 2);
  if (depth == 0) {
    switch (random() % 4) {
      case 0: return {number, [=](const Ints&, const Ints&) { return number; }};
      case 1: return {Size::coordinate(which, kExtent), [=](const Ints&, const Ints& at) { return at[which]; }};
      default: return {Size::dim(which, 5), [=](const Ints& dims, const Ints&) { return dims[which]; }};
    }
  }
  const Drawn a = draw(random, depth - 1);
  const Drawn b = draw(random, static_cast<int>(random() % depth));
  const int64_t divisor = std::abs(number) + 1;
  const auto both = [&](const auto& op) {
    return Drawn{op(a.size, b.size),
                 [=](const Ints& dims, const Ints& at) -> int64_t { return op(a.value(dims, at), b.value(dims, at)); }};
  };
  using std::max;
  using std::min;
  switch (random() % 8) {
    case 0: return both(std::plus<>());
    case 1: return both(std::minus<>());
    case 2: return both(std::multiplies<>());
    case 3: return both([](auto x, auto y) { return min(x, y); });
    case 4: return both([](auto x, auto y) { return max(x, y); });
    case 5: return both([=](auto x, auto) { return x * number + 1; });
    case 6: return both([=](auto x, auto) { return x - floor_div(x, divisor) * divisor; });
    default: return both([=](auto x, auto) { return floor_div(x, divisor); });
  }
}

}  // namespace

TEST_SUITE("sizes") {
  TEST_CASE("a formula has the value of the same arithmetic on numbers") {
    const Size a = Size::dim(0, 10);
    const Size b = Size::dim(1, 3);
    const Size formula = floor_div(a * 6 - 7, 4) * b + ceil_div(a + b, 3) + min(a, b * 2) - max(a - 5, 0);
    for (int64_t x = 0; x < 12; ++x) {
      for (int64_t y = 1; y < 5; ++y) {
        const int64_t expected =
            floor_div(x * 6 - 7, 4) * y + ceil_div(x + y, 3) + std::min(x, y * 2) - std::max<int64_t>(x - 5, 0);
        CHECK(formula.at(Ints{x, y}) == expected);
      }
    }
    CHECK(formula.hint() == formula.at(Ints{10, 3}));
    CHECK(floor_div(-7, 4) == -2);
  }

  TEST_CASE("equality and divisibility hold for all dims, not for the hints") {
    const Size a = Size::dim(0, 8);
    const Size b = Size::dim(1, 8);
    CHECK((a + b == b + a));
    CHECK((floor_div(a * 4 + 2, 2) == a * 2 + 1));
    CHECK((a != b));
    CHECK((a + 3 - a).is_fixed());
    CHECK((a * 4 + 8).is_multiple_of(4));
    CHECK(!a.is_multiple_of(4));
  }

  TEST_CASE("sizes that are reached by different ways are equal") {
    const Size a = Size::dim(0, 8);
    const Size b = Size::dim(1, 8);
    CHECK((floor_div(a - 2, 2) + 1 == floor_div(a, 2)));
    CHECK((floor_div(floor_div(a, 2) + 1, 3) == floor_div(a + 2, 6)));
    CHECK((floor_div(a * 2 + 1, 4) == floor_div(a, 2)));
    CHECK((floor_div(a * 4 + b, 2) == a * 2 + floor_div(b, 2)));
    CHECK(((a * 2 + 2) * b * a == a * (b * 2) * (a + 1)));
    CHECK((min(a, b) == min(b, a)));
    CHECK((min(a * 2 + 1, 9) == min(a, 4) * 2 + 1));
    CHECK((min(min(a, 7), min(b, 3)) == min(3, min(b, a))));
    CHECK((max(a * 3, a) == a * 3));
  }

  TEST_CASE("what the range of a coordinate decides is taken out") {
    const Size i = Size::coordinate(0, 4);
    const Size j = Size::coordinate(1, Size::dim(0, 8));
    CHECK((floor_div(j * 4 + i, 4) == j));
    CHECK((floor_mod(j * 4 + i, 4) == i));
    CHECK((floor_div(floor_mod(j, 6), 6) == 0));
    CHECK((max(min(i, 3), 0) == i));
    CHECK((Size::coordinate(0, 1) == 0));
  }

  TEST_CASE("random formulas keep their values and their bounds, also through substitution and storing") {
    std::mt19937 random(1);
    for (int trial = 0; trial < 3000; ++trial) {
      const Drawn drawn = draw(random, 1 + trial % 4);
      const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
      const Ints dims{below(20), below(20)};
      const Ints at{below(kExtent), below(kExtent)};
      const int64_t expected = drawn.value(dims, at);
      const Size placed = drawn.size.with_coordinates(Shape{at[0], at[1]});
      const Size swapped = placed.with_dims(Shape{Size::dim(1, 5), Size::dim(0, 5)});
      INFO(drawn.size.text());
      REQUIRE(drawn.size.at(dims, at) == expected);
      REQUIRE(drawn.size.range().low <= static_cast<double>(expected));
      REQUIRE(drawn.size.range().high >= static_cast<double>(expected));
      REQUIRE(swapped.at(Ints{dims[1], dims[0]}) == expected);
      REQUIRE(placed.hint() == drawn.value({5, 5}, at));
      REQUIRE((Size::from_postfix(placed.postfix(), Ints{5, 5}) == placed));
    }
  }
}

}  // namespace upfuse::test
