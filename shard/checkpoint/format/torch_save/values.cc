#include "shardkit/shard/checkpoint/format/torch_save/values.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace shardkit::internal {
namespace {

// A torch.Size is a tuple.
PickleRef WithoutSize(PickleRef object) {
  const bool is_size = object.callee().IsGlobal("torch", "Size") &&
                       object.arguments()[0].is_sequence();
  return is_size ? object.arguments()[0] : object;
}

// Protocol 2 spells bytes as a call: of _codecs.encode, on a string with a
// character for each byte, or of bytes with no argument.
bool IsSpelledBytes(PickleRef object) {
  const PickleRef arguments = object.arguments();
  if (object.callee().IsGlobal("_codecs", "encode")) {
    return arguments[0].is(PickleKind::kString) &&
           arguments[1].text() == "latin1";
  }
  return arguments.size() == 0 &&
         (object.callee().IsGlobal("__builtin__", "bytes") ||
          object.callee().IsGlobal("builtins", "bytes"));
}

std::string Utf8ToLatin1(absl::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned code = static_cast<uint8_t>(text[i]);
    if (code >= 0x80 && i + 1 < text.size())
      code = code << 6U | (static_cast<uint8_t>(text[++i]) & 0x3FU);
    bytes += static_cast<char>(code);
  }
  return bytes;
}

// From little-endian two's complement. The time is quadratic.
std::string ToDecimal(absl::string_view bytes) {
  constexpr uint64_t kBase = 1'000'000'000;
  const bool negative = static_cast<uint8_t>(bytes.back()) >= 0x80;
  std::vector<uint64_t> groups = {0};  // Of nine digits, the lowest first.
  const auto multiply_add = [&](uint64_t factor, uint64_t carry) {
    for (uint64_t& group : groups) {
      carry += group * factor;
      group = carry % kBase;
      carry /= kBase;
    }
    if (carry > 0) groups.push_back(carry);
  };
  for (size_t i = bytes.size(); i-- > 0;)
    multiply_add(256, static_cast<uint8_t>(bytes[i]) ^ (negative ? 0xFFU : 0U));
  if (negative) multiply_add(1, 1);
  std::string text = absl::StrCat(negative ? "-" : "", groups.back());
  for (size_t i = groups.size() - 1; i-- > 0;)
    absl::StrAppend(&text, absl::Dec(groups[i], absl::kZeroPad9));
  return text;
}

// As Python's repr() does, except that a string keeps all that is not ASCII.
std::string PythonQuote(absl::string_view text, bool is_bytes) {
  const char quote =
      absl::StrContains(text, '\'') && !absl::StrContains(text, '"') ? '"'
                                                                     : '\'';
  std::string quoted = is_bytes ? "b" : "";
  quoted += quote;
  for (const char c : text) {
    const auto code = static_cast<uint8_t>(c);
    if (c == '\n' || c == '\r' || c == '\t') {
      quoted += c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
    } else if (code < 0x20 || code == 0x7F || (is_bytes && code > 0x7F)) {
      absl::StrAppend(&quoted, "\\x", absl::Hex(code, absl::kZeroPad2));
    } else {
      if (c == quote || c == '\\') quoted += '\\';
      quoted += c;
    }
  }
  return quoted + quote;
}

std::string PythonRepr(const PlainValue& key) {
  if (key.kind() == PlainValue::Kind::kString)
    return PythonQuote(*key.AsString(), /*is_bytes=*/false);
  if (key.kind() == PlainValue::Kind::kBytes)
    return PythonQuote(*key.AsBytes(), /*is_bytes=*/true);
  if (key.kind() != PlainValue::Kind::kTuple) return key.ToString();
  const absl::Span<const PlainValue> items = *key.AsList();
  const auto append = [](std::string* out, const PlainValue& item) {
    *out += PythonRepr(item);
  };
  return absl::StrCat("(", absl::StrJoin(items, ", ", append),
                      items.size() == 1 ? ",)" : ")");
}

}  // namespace

std::optional<int64_t> ValueCosts::Of(PickleRef object) {
  const std::optional<Measure> measure = MeasureAt(object, 0);
  if (!measure) return std::nullopt;
  return measure->cost;
}

std::optional<ValueCosts::Measure> ValueCosts::MeasureAt(PickleRef object,
                                                         int depth) {
  object = WithoutSize(object);
  if (!object.is_sequence()) {
    if (IsSpelledBytes(object)) object = object.arguments()[0];
    if (object.kind() >= PickleKind::kTuple) return std::nullopt;
    auto bytes = static_cast<int64_t>(object.text().size());
    if (object.is(PickleKind::kBigInteger)) bytes *= bytes;
    return Measure{VisitBudget::kVisitCost + bytes, 0};
  }
  if (depth == PlainValue::kMaxDepth) return std::nullopt;
  // It counts as not plain until it is measured, which ends any cycle.
  const auto [entry, is_new] = sequences_.try_emplace(object.index());
  std::optional<Measure>& known = entry->second;
  if (!is_new) return known;
  Measure whole = {VisitBudget::kVisitCost, 1};
  for (size_t i = 0; i < object.size(); ++i) {
    const std::optional<Measure> item = MeasureAt(object[i], depth + 1);
    if (!item || item->height == PlainValue::kMaxDepth) return std::nullopt;
    whole.cost = std::min(whole.cost + item->cost, kMaxValueCost + 1);
    whole.height = std::max(whole.height, item->height + 1);
  }
  return known = whole;
}

PlainValue ToPlainValue(PickleRef object) {
  object = WithoutSize(object);
  switch (object.kind()) {
    case PickleKind::kBool:
      return object.is_true();
    case PickleKind::kInteger:
      return object.integer().value_or(0);
    case PickleKind::kBigInteger:
      return *PlainValue::ParseInteger(ToDecimal(object.text()));
    case PickleKind::kFloat:
      return object.real();
    case PickleKind::kString:
      return std::string(object.text());
    case PickleKind::kBytes:
      return PlainValue::Bytes(std::string(object.text()));
    case PickleKind::kObject:
      return PlainValue::Bytes(Utf8ToLatin1(object.arguments()[0].text()));
    case PickleKind::kTuple:
    case PickleKind::kList: {
      std::vector<PlainValue> items;
      items.reserve(object.size());
      for (size_t i = 0; i < object.size(); ++i)
        items.push_back(ToPlainValue(object[i]));
      return object.is(PickleKind::kList) ? PlainValue::List(std::move(items))
                                          : PlainValue::Tuple(std::move(items));
    }
    default:
      return {};
  }
}

std::string KeyToName(PickleRef key) {
  return key.is(PickleKind::kString) ? std::string(key.text())
                                     : PythonRepr(ToPlainValue(key));
}

}  // namespace shardkit::internal
