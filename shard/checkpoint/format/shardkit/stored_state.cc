#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

// None for a list or a tuple.
std::optional<std::string> TaggedText(const PlainValue& value) {
  switch (value.kind()) {
    case PlainValue::Kind::kNone:
    case PlainValue::Kind::kBool:
      return value.ToString();
    case PlainValue::Kind::kInteger:
    case PlainValue::Kind::kBigInteger:
      return "int:" + value.ToString();
    case PlainValue::Kind::kFloat:
      return "float:" + value.ToString();
    case PlainValue::Kind::kString:
      return "str:" + value.AsString().value();
    case PlainValue::Kind::kBytes:
      return "bytes:" + absl::BytesToHexString(value.AsBytes().value());
    case PlainValue::Kind::kList:
    case PlainValue::Kind::kTuple:
      break;
  }
  return std::nullopt;
}

absl::StatusOr<PlainValue> FromTaggedText(absl::string_view text) {
  if (text == "None") return PlainValue();
  if (text == "True" || text == "False") return PlainValue(text == "True");
  const auto [tag, rest] = std::pair<std::string, std::string>(
      absl::StrSplit(text, absl::MaxSplits(':', 1)));
  if (tag == "str") return PlainValue(rest);
  if (double number = 0; tag == "float" && absl::SimpleAtod(rest, &number)) {
    return PlainValue(number);
  }
  if (tag == "bytes" && rest.size() % 2 == 0 &&
      std::all_of(rest.begin(), rest.end(), absl::ascii_isxdigit)) {
    return PlainValue::Bytes(absl::HexStringToBytes(rest));
  }
  if (tag == "int") {
    absl::StatusOr<PlainValue> integer = PlainValue::ParseInteger(rest);
    if (!absl::IsInvalidArgument(integer.status())) return integer;
  }
  return Damaged(Quote(text), " is not a value");
}

// Appends one member of the open object, which lies in `depth` lists.
absl::Status AppendValue(absl::string_view key, const PlainValue& value,
                         int depth, std::string& json) {
  absl::StrAppend(&json, json.size() > 1 ? "," : "", QuoteJson(key), ":");
  if (const std::optional<std::string> text = TaggedText(value)) {
    if (!IsUtf8(*text)) {
      return Invalid("a string is not valid UTF-8; use PlainValue::Bytes");
    }
    json += QuoteJson(*text);
  } else if (depth == kMaxValuesDepth) {
    return Invalid("it is nested more than ", kMaxValuesDepth, " levels deep");
  } else {
    json += value.kind() == PlainValue::Kind::kList ? R"({"kind":"list")"
                                                    : R"({"kind":"tuple")";
    SHARDKIT_ASSIGN_OR_RETURN(const auto items, value.AsList());
    for (size_t i = 0; i < items.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(
          AppendValue(absl::StrCat(i), items[i], depth + 1, json));
    }
    json += "}";
  }
  if (json.size() < kMaxValuesBytes) return absl::OkStatus();
  return Invalid("with it, the values take more than the limit of ",
                 kMaxValuesBytes, " bytes; keep large data in tensors");
}

// Builds values from the members of their JSON, which come outermost first.
class ValuesBuilder {
 public:
  absl::Status Visit(JsonPath path, const JsonValue& json) {
    SHARDKIT_RETURN_IF_ERROR(CloseTo(path.size() - 1));
    const std::string* text = std::get_if<std::string>(&json);
    if (open_.empty()) {
      name_ = path.back();
    } else if (path.back() == "kind" && text != nullptr) {
      open_.back().kind = *text;
      return absl::OkStatus();
    } else if (path.back() != absl::StrCat(open_.back().items.size())) {
      return Damaged("the items of ", Quote(name_), " are out of order");
    }
    if (text != nullptr) {
      SHARDKIT_ASSIGN_OR_RETURN(PlainValue value, FromTaggedText(*text));
      Add(std::move(value));
    } else if (std::holds_alternative<JsonObject>(json) &&
               open_.size() < kMaxValuesDepth) {
      open_.emplace_back();
    } else {
      return Damaged(Quote(name_), " is not a value");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::map<std::string, PlainValue>> Finish() && {
    SHARDKIT_RETURN_IF_ERROR(CloseTo(0));
    return std::move(values_);
  }

 private:
  struct OpenList {
    std::string kind;
    std::vector<PlainValue> items;
  };

  void Add(PlainValue value) {
    (open_.empty() ? values_[name_] : open_.back().items.emplace_back()) =
        std::move(value);
  }

  absl::Status CloseTo(size_t depth) {
    while (open_.size() > depth) {
      OpenList list = std::move(open_.back());
      open_.pop_back();
      if (list.kind != "list" && list.kind != "tuple") {
        return Damaged(Quote(name_), " has an unknown kind of list");
      }
      Add(list.kind == "list" ? PlainValue::List(std::move(list.items))
                              : PlainValue::Tuple(std::move(list.items)));
    }
    return absl::OkStatus();
  }

  std::map<std::string, PlainValue> values_;
  std::string name_;  // Of the value that is being read.
  std::vector<OpenList> open_;
};

}  // namespace

absl::StatusOr<std::string> SerializeValues(
    const std::map<std::string, PlainValue>& values) {
  std::string json = "{";
  for (const auto& [name, value] : values) {
    const absl::Status status = IsUtf8(name)
                                    ? AppendValue(name, value, 0, json)
                                    : Invalid("its name is not valid UTF-8");
    if (!status.ok()) return Annotate(status, "value ", Quote(name));
  }
  return json + "}";
}

absl::StatusOr<std::map<std::string, PlainValue>> ParseValues(
    absl::string_view json) {
  if (json.size() > kMaxValuesBytes) {
    return Damaged("it is over the limit of ", kMaxValuesBytes, " bytes");
  }
  ValuesBuilder builder;
  SHARDKIT_RETURN_IF_ERROR(
      VisitJson(json, [&](JsonPath path, const JsonValue& value) {
        return builder.Visit(path, value);
      }));
  return std::move(builder).Finish();
}

absl::StatusOr<std::vector<int64_t>> ParseRankStateSizes(
    absl::string_view text) {
  std::vector<int64_t> sizes;
  for (const absl::string_view digits : absl::StrSplit(text, ',')) {
    int64_t& size = sizes.emplace_back();
    if (!absl::SimpleAtoi(digits, &size) || size < 0 ||
        size > kMaxRankStateBytes) {
      return Damaged(Quote(digits), " is not the size of a rank's state");
    }
  }
  return sizes;
}

}  // namespace shardkit::internal
