#include "shardkit/shard/checkpoint/plain_value.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <ostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit {
namespace {

// The fewest digits that give the number back, in Python's choice of notation.
std::string FloatToText(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::fabs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  char buffer[32];
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), number,
                                         fixed ? std::chars_format::fixed
                                               : std::chars_format::scientific)
                               .ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

template <typename T>
bool SamePointee(const std::shared_ptr<const T>& a,
                 const std::shared_ptr<const T>& b) {
  return a == b || (a != nullptr && b != nullptr && *a == *b);
}

}  // namespace

PlainValue::PlainValue(Kind kind, std::string text)
    : kind_(kind), text_(std::make_shared<std::string>(std::move(text))) {}

PlainValue::PlainValue(Kind kind, std::vector<PlainValue> items)
    : kind_(kind),
      items_(std::make_shared<std::vector<PlainValue>>(std::move(items))) {}

PlainValue PlainValue::Bytes(std::string bytes) {
  return {Kind::kBytes, std::move(bytes)};
}

PlainValue PlainValue::List(std::vector<PlainValue> items) {
  return {Kind::kList, std::move(items)};
}

PlainValue PlainValue::Tuple(std::vector<PlainValue> items) {
  return {Kind::kTuple, std::move(items)};
}

absl::StatusOr<PlainValue> PlainValue::ParseInteger(std::string decimal) {
  const absl::string_view digits = absl::StripPrefix(decimal, "-");
  if (digits.empty() || (digits.front() == '0' && decimal != "0") ||
      !std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit)) {
    return internal::Invalid(internal::Quote(decimal), " is not an integer");
  }
  int64_t small = 0;
  if (absl::SimpleAtoi(decimal, &small)) return PlainValue(small);
  return PlainValue(Kind::kBigInteger, std::move(decimal));
}

absl::Status PlainValue::NotA(const char* expected) const {
  constexpr size_t kShown = 200;
  const std::string text = ToString();
  return internal::Invalid("the value is ",
                           text.size() > kShown ? "a long one" : text,
                           "; expected ", expected);
}

absl::StatusOr<bool> PlainValue::AsBool() const {
  if (kind_ != Kind::kBool) return NotA("True or False");
  return integer_ != 0;
}

absl::StatusOr<int64_t> PlainValue::AsInteger() const {
  if (kind_ != Kind::kInteger) return NotA("an integer that fits int64_t");
  return integer_;
}

absl::StatusOr<double> PlainValue::AsFloat() const {
  if (kind_ == Kind::kFloat) return float_;
  const auto converted = static_cast<double>(integer_);
  if (kind_ == Kind::kInteger && converted < 0x1p63 &&
      static_cast<int64_t>(converted) == integer_) {
    return converted;
  }
  return NotA("a float");
}

absl::StatusOr<std::string> PlainValue::AsString() const {
  if (kind_ != Kind::kString) return NotA("a string");
  return *text_;
}

absl::StatusOr<std::string> PlainValue::AsBytes() const {
  if (kind_ != Kind::kBytes) return NotA("bytes");
  return *text_;
}

absl::StatusOr<absl::Span<const PlainValue>> PlainValue::AsList() const {
  if (items_ == nullptr) return NotA("a list or a tuple");
  return absl::MakeConstSpan(*items_);
}

std::string PlainValue::ToString() const {
  const auto items = [&] {
    return absl::StrJoin(*items_, ", ",
                         [](std::string* out, const PlainValue& item) {
                           *out += item.ToString();
                         });
  };
  switch (kind_) {
    case Kind::kNone:
      break;
    case Kind::kBool:
      return integer_ != 0 ? "True" : "False";
    case Kind::kInteger:
      return absl::StrCat(integer_);
    case Kind::kBigInteger:
      return *text_;
    case Kind::kFloat:
      return FloatToText(float_);
    case Kind::kString:
      return internal::Quote(*text_);
    case Kind::kBytes:
      return "b" + internal::Quote(*text_);
    case Kind::kList:
      return absl::StrCat("[", items(), "]");
    case Kind::kTuple:
      return absl::StrCat("(", items(), items_->size() == 1 ? ",)" : ")");
  }
  return "None";
}

bool operator==(const PlainValue& a, const PlainValue& b) {
  const bool same_float =
      std::isnan(a.float_) ? std::isnan(b.float_)
                           : a.float_ == b.float_ && std::signbit(a.float_) ==
                                                         std::signbit(b.float_);
  return a.kind_ == b.kind_ && a.integer_ == b.integer_ && same_float &&
         SamePointee(a.text_, b.text_) && SamePointee(a.items_, b.items_);
}

std::ostream& operator<<(std::ostream& out, const PlainValue& value) {
  return out << value.ToString();
}

}  // namespace shardkit
