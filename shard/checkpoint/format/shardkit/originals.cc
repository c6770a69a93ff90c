#include "shardkit/shard/checkpoint/format/shardkit/originals.h"

#include <variant>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/shardkit/type_fields.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::StatusOr<Originals> ParseOriginals(absl::string_view json) {
  Originals originals;
  std::map<std::string, TypeFields> fields;
  TypeFields* current = nullptr;
  const auto visit = [&](JsonPath path, const JsonValue& value) {
    if (path[0] == "tensors") {
      if (path.size() == 2) current = &fields[path[1]];
      if (path.size() == 3) current->Take(path[2], value);
    } else if (path[0] == "numbers" && path.size() == 2) {
      const auto* text = std::get_if<std::string>(&value);
      if (text == nullptr ||
          !absl::SimpleAtoi(*text, &originals.numbers[path[1]])) {
        return Damaged("the number ", Quote(path[1]), " is not valid");
      }
    }
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(VisitJson(json, visit));
  for (const auto& [name, type] : fields) {
    SHARDKIT_ASSIGN_OR_RETURN(originals.tensors[name], type.Check(name));
  }
  return originals;
}

std::string SerializeOriginals(const Originals& originals) {
  const auto tensor = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, QuoteJson(entry.first), R"(:{"dtype":")",
                    DTypeName(entry.second.dtype), R"(","shape":)",
                    entry.second.shape.ToString(), "}");
  };
  const auto number = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, QuoteJson(entry.first), ":\"", entry.second, "\"");
  };
  return absl::StrCat(
      R"({"tensors":{)", absl::StrJoin(originals.tensors, ",", tensor),
      R"(},"numbers":{)", absl::StrJoin(originals.numbers, ",", number), "}}");
}

}  // namespace shardkit::internal
