#include "shardkit/shard/checkpoint/write/model_plan.h"

#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"

namespace shardkit::internal {

absl::StatusOr<ModelPlan> ModelPlan::Create(
    const std::map<std::string, TensorType>& tensors,
    const std::map<std::string, std::string>& metadata,
    int64_t max_file_bytes) {
  if (max_file_bytes < 1) {
    return Invalid("`max_file_bytes` is ", max_file_bytes,
                   "; expected at least 1");
  }
  FilePlan blank;
  blank.mode = AtomicFile::Mode::kPart;
  blank.metadata = metadata;
  blank.metadata.try_emplace("format", "pt");
  // Upper bounds on the JSON, whose numbers have at most 19 digits.
  const auto text_bytes = [](const std::string& text) {
    return static_cast<int64_t>(QuoteJson(text).size()) + 1;
  };
  constexpr int64_t kHeaderBytes = 40;
  constexpr int64_t kEntryBytes = 96;
  int64_t blank_bytes = kHeaderBytes;
  for (const auto& [key, value] : blank.metadata)
    blank_bytes += text_bytes(key) + text_bytes(value);

  std::vector<FilePlan> files = {blank};
  int64_t used = blank_bytes;
  int64_t total_bytes = 0;
  for (const auto& [name, type] : tensors) {
    const absl::StatusOr<int64_t> data = ByteSize(type.dtype, type.shape);
    if (!data.ok()) return Annotate(data.status(), "tensor ", Quote(name));
    const int64_t bytes = *data + kEntryBytes + text_bytes(name) +
                          static_cast<int64_t>(type.shape.ToString().size());
    if (!files.back().shards.empty() && bytes > max_file_bytes - used) {
      files.push_back(blank);
      used = blank_bytes;
    }
    files.back().shards[name] = {type.dtype, Box::Whole(type.shape)};
    used += bytes;
    total_bytes += *data;
  }

  ModelPlan plan;
  ModelIndex index;
  const int count = static_cast<int>(files.size());
  for (int i = 0; i < count; ++i) {
    const std::string name =
        count == 1 ? kModelName
                   : NumberedName{"model", i + 1, count}.ToString();
    for (const auto& [tensor, shard] : files[i].shards) index[tensor] = name;
    plan.files[name] = std::move(files[i]);
  }
  if (count > 1) plan.index = SerializeModelIndex(index, total_bytes);
  return plan;
}

}  // namespace shardkit::internal
