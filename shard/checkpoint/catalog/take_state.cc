#include "shardkit/shard/checkpoint/catalog/take_state.h"

#include <numeric>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::Status TakeTrainingState(Catalog& catalog) {
  if (const auto json = catalog.reserved.find(kValuesKey);
      json != catalog.reserved.end()) {
    auto values = ParseValues(json->second);
    if (!values.ok()) return Annotate(values.status(), kValuesKey);
    catalog.values = *std::move(values);
  }
  const auto text = catalog.reserved.find(kRankStateSizesKey);
  if (text == catalog.reserved.end()) return absl::OkStatus();
  const auto sizes = ParseRankStateSizes(text->second);
  if (!sizes.ok()) return Annotate(sizes.status(), kRankStateSizesKey);
  const int64_t total =
      std::accumulate(sizes->begin(), sizes->end(), int64_t{0});
  auto tensor = catalog.tensors.extract(kRankStatesName);
  if (tensor.empty() || tensor.mapped().dtype != DType::kU8 ||
      tensor.mapped().shape.ndim() != 1 || tensor.mapped().bytes != total) {
    return Damaged(kRankStateSizesKey, " calls for a tensor ", kRankStatesName,
                   " of U8[", total, "], and there is none");
  }
  catalog.total_bytes -= total;
  catalog.hidden.insert(std::move(tensor));
  return absl::OkStatus();
}

std::vector<int64_t> RankStateSizes(const Catalog& catalog) {
  const auto text = catalog.reserved.find(kRankStateSizesKey);
  if (text == catalog.reserved.end()) return {};
  return ParseRankStateSizes(text->second).value();
}

}  // namespace shardkit::internal
