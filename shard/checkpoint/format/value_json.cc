#include "shardkit/shard/checkpoint/format/value_json.h"

#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {

std::string ValueToJson(const PlainValue& value) {
  const auto item = [](std::string* out, const PlainValue& inner) {
    *out += ValueToJson(inner);
  };
  switch (value.kind()) {
    case PlainValue::Kind::kNone:
      break;
    case PlainValue::Kind::kBool:
      return *value.AsBool() ? "true" : "false";
    case PlainValue::Kind::kInteger:
    case PlainValue::Kind::kBigInteger:
      return value.ToString();
    case PlainValue::Kind::kFloat:
      if (std::isfinite(*value.AsFloat())) return value.ToString();
      return absl::StrCat(R"({"float": ")", value.ToString(), R"("})");
    case PlainValue::Kind::kString:
      return QuoteJson(*value.AsString());
    case PlainValue::Kind::kBytes:
      return absl::StrCat(R"({"bytes": ")",
                          absl::BytesToHexString(*value.AsBytes()), R"("})");
    case PlainValue::Kind::kList:
    case PlainValue::Kind::kTuple:
      return absl::StrCat("[", absl::StrJoin(*value.AsList(), ", ", item), "]");
  }
  return "null";
}

}  // namespace shardkit::internal
