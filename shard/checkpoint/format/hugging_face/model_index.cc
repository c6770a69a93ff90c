#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"

#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::StatusOr<ModelIndex> ParseModelIndex(absl::string_view json) {
  ModelIndex index;
  SHARDKIT_RETURN_IF_ERROR(VisitJson(json, [&](JsonPath path,
                                               const JsonValue& value) {
    if (path.size() != 2 || path[0] != "weight_map") return absl::OkStatus();
    const auto* file = std::get_if<std::string>(&value);
    if (file == nullptr) {
      return Damaged("the file of tensor ", Quote(path[1]), " is not a string");
    }
    if (!StaysInside(*file)) {
      return Damaged("it puts tensor ", Quote(path[1]), " in ", Quote(*file),
                     ", which is outside its directory");
    }
    index[path[1]] = *file;
    return absl::OkStatus();
  }));
  if (index.empty()) return Damaged("it has no \"weight_map\" of tensors");
  return index;
}

std::string SerializeModelIndex(const ModelIndex& index, int64_t total_bytes) {
  const auto entry = [](std::string* out, const auto& weight) {
    absl::StrAppend(out, "\n    ", QuoteJson(weight.first), ": ",
                    QuoteJson(weight.second));
  };
  return absl::StrCat("{\n  \"metadata\": {\n    \"total_size\": ", total_bytes,
                      "\n  },\n  \"weight_map\": {",
                      absl::StrJoin(index, ",", entry), "\n  }\n}\n");
}

}  // namespace shardkit::internal
