#include "ir/size.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/text.h"

namespace upfuse {

struct Size::Atom {
  enum Kind { Dim, Product, Quotient, Min, Max };
  Kind kind;
  Size a, b;
  int64_t hint = 0;
  std::string key = {};

  [[nodiscard]] int64_t combine(int64_t x, int64_t y) const {
    if (kind == Product) return x * y;
    if (kind == Quotient) return floor_div(x, y);
    return kind == Min ? std::min(x, y) : std::max(x, y);
  }

  [[nodiscard]] std::string text(std::span<const std::string> names) const {
    if (kind == Dim) return names.empty() ? str("dim", a.hint()) : names[a.hint()];
    if (kind == Product) return str("(", a.text(names), ") * (", b.text(names), ")");
    const char* function = kind == Quotient ? "floor_div" : kind == Min ? "smaller" : "larger";
    return str(function, "(", a.text(names), ", ", b.text(names), ")");
  }
};

int64_t product(std::span<const int64_t> factors) {
  return std::accumulate(factors.begin(), factors.end(), int64_t{1}, std::multiplies<>());
}

Size Size::of(Atom atom) {
  if (atom.kind != Atom::Dim) atom.hint = atom.combine(atom.a.hint(), atom.b.hint());
  if (atom.kind != Atom::Dim && atom.a.is_fixed() && atom.b.is_fixed()) return atom.hint;
  atom.key = atom.text({});
  Size size;
  size.terms_.push_back({1, std::make_shared<const Atom>(std::move(atom))});
  return size;
}

Size Size::dim(int index, int64_t hint) { return of({Atom::Dim, index, 0, hint}); }

int64_t Size::hint() const {
  int64_t sum = constant_;
  for (const Term& term : terms_) sum += term.coefficient * term.atom->hint;
  return sum;
}

int64_t Size::at(std::span<const int64_t> dims) const {
  int64_t sum = constant_;
  for (const Term& term : terms_) {
    const Atom& atom = *term.atom;
    sum += term.coefficient *
           (atom.kind == Atom::Dim ? dims[atom.a.hint()] : atom.combine(atom.a.at(dims), atom.b.at(dims)));
  }
  return sum;
}

bool Size::is_multiple_of(int64_t divisor) const {
  return constant_ % divisor == 0 && std::all_of(terms_.begin(), terms_.end(), [&](const Term& term) {
           const int64_t rest = divisor / std::gcd(divisor, term.coefficient);
           const Atom& atom = *term.atom;
           return rest == 1 ||
                  (atom.kind == Atom::Product && (atom.a.is_multiple_of(rest) || atom.b.is_multiple_of(rest)));
         });
}

std::string Size::text(std::span<const std::string> names) const {
  std::vector<std::string> parts;
  for (const Term& term : terms_) {
    parts.push_back(str(term.coefficient == 1 ? "" : str(term.coefficient, " * "), term.atom->text(names)));
  }
  if (parts.empty()) return str(constant_);
  return join(parts, " + ") + (constant_ == 0 ? "" : str(constant_ < 0 ? " - " : " + ", std::abs(constant_)));
}

std::string Size::postfix() const {
  std::string text = str(constant_);
  for (const Term& term : terms_) {
    const Atom& atom = *term.atom;
    const char* word = atom.kind == Atom::Product    ? "*"
                       : atom.kind == Atom::Quotient ? "/"
                       : atom.kind == Atom::Min      ? "min"
                                                     : "max";
    text += atom.kind == Atom::Dim ? str(" dim", atom.a.hint())
                                   : str(" ", atom.a.postfix(), " ", atom.b.postfix(), " ", word);
    text += term.coefficient == 1 ? " +" : str(" ", term.coefficient, " * +");
  }
  return text;
}

std::optional<Size> Size::from_postfix(std::string_view text, std::span<const int64_t> hints) {
  constexpr double kLargest = 0x1p60;
  std::vector<Size> stack;
  const auto magnitude = [](const Size& size) { return std::abs(static_cast<double>(size.hint())); };
  for (llvm::StringRef word : llvm::split(text, ' ')) {
    const bool is_dim = word.consume_front("dim");
    if (int64_t number = 0; !word.getAsInteger(10, number)) {
      if (is_dim && (number < 0 || number >= std::ssize(hints))) return {};
      stack.push_back(is_dim ? dim(static_cast<int>(number), hints[number]) : number);
    } else {
      if (is_dim || stack.size() < 2) return {};
      const Size b = stack.back();
      stack.pop_back();
      Size& a = stack.back();
      if (word == "+" || word == "min" || word == "max") {
        a = word == "+" ? a + b : word == "min" ? min(a, b) : max(a, b);
      } else if (word == "*" && magnitude(a) * magnitude(b) < kLargest) {
        a = a * b;
      } else if (word == "/" && b.is_fixed() && b.hint() > 0) {
        a = floor_div(a, b.hint());
      } else {
        return {};
      }
    }
    if (magnitude(stack.back()) > kLargest) return {};
  }
  return stack.size() == 1 ? std::optional(stack[0]) : std::nullopt;
}

bool operator==(const Size& a, const Size& b) {
  const Size difference = a - b;
  return difference.is_fixed() && difference.constant_ == 0;
}

Size operator+(const Size& a, const Size& b) {
  Size sum = a;
  sum.constant_ += b.constant_;
  for (const Size::Term& term : b.terms_) {
    const auto place = std::find_if(sum.terms_.begin(), sum.terms_.end(),
                                    [&](const Size::Term& other) { return other.atom->key >= term.atom->key; });
    if (place == sum.terms_.end() || place->atom->key != term.atom->key) {
      sum.terms_.insert(place, term);
    } else if ((place->coefficient += term.coefficient) == 0) {
      sum.terms_.erase(place);
    }
  }
  return sum;
}

Size operator*(const Size& a, const Size& b) {
  if (!b.is_fixed()) return a.is_fixed() ? b * a : Size::of({Size::Atom::Product, a, b});
  if (b.constant_ == 0) return 0;
  Size scaled = a;
  scaled.constant_ *= b.constant_;
  for (Size::Term& term : scaled.terms_) term.coefficient *= b.constant_;
  return scaled;
}

Size floor_div(const Size& a, int64_t divisor) {
  Size quotient = a;
  quotient.constant_ = floor_div(a.constant_, divisor);
  for (Size::Term& term : quotient.terms_) {
    if (term.coefficient % divisor != 0) return Size::of({Size::Atom::Quotient, a, divisor});
    term.coefficient /= divisor;
  }
  return quotient;
}

Size min(const Size& a, const Size& b) {
  if ((a - b).is_fixed()) return a.hint() < b.hint() ? a : b;
  return Size::of({Size::Atom::Min, a, b});
}

Size max(const Size& a, const Size& b) {
  if ((a - b).is_fixed()) return a.hint() > b.hint() ? a : b;
  return Size::of({Size::Atom::Max, a, b});
}

llvm::raw_ostream& operator<<(llvm::raw_ostream& out, const Size& size) {
  return size.is_fixed() ? out << size.hint() : out << "(" << size.text() << ")";
}

Size elements(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Size(1), std::multiplies<>()); }

Ints hints(const Shape& shape) {
  Ints sizes;
  for (const Size& size : shape) sizes.push_back(size.hint());
  return sizes;
}

Ints evaluate(const Shape& shape, std::span<const int64_t> dims) {
  Ints sizes;
  for (const Size& size : shape) sizes.push_back(size.at(dims));
  return sizes;
}

}  // namespace upfuse
