#include "shardkit/shard/checkpoint/saving/gather_rounds.h"

#include <algorithm>
#include <utility>

#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/read/slabs.h"

namespace shardkit::internal {

void GatherRounds::AddFile(GlobalRank writer, std::string name,
                           std::vector<Shard> shards) {
  const auto is_empty = [](const Shard& shard) {
    return shard.box.num_elements() == 0;
  };
  shards.erase(std::remove_if(shards.begin(), shards.end(), is_empty),
               shards.end());
  std::sort(shards.begin(), shards.end(), [](const Shard& a, const Shard& b) {
    return StoredBefore()(*a.tensor, *b.tensor);
  });
  writers_[writer].files.push_back({std::move(name), std::move(shards)});
}

bool GatherRounds::done() const {
  return std::all_of(writers_.begin(), writers_.end(), [](const auto& entry) {
    return entry.second.file == entry.second.files.size();
  });
}

void GatherRounds::Restart() {
  for (auto& [rank, writer] : writers_) {
    writer.file = writer.shard = 0;
    writer.slab.reset();
  }
}

std::vector<GatherRounds::Turn> GatherRounds::Next() {
  std::vector<Turn> turns;
  for (auto& [rank, writer] : writers_) {
    if (writer.file < writer.files.size())
      turns.push_back(NextTurn(rank, writer));
  }
  return turns;
}

GatherRounds::Turn GatherRounds::NextTurn(GlobalRank rank, Writer& writer) {
  const File& file = writer.files[writer.file];
  Turn turn = {rank, &file.name, {}, /*ends_file=*/false};
  for (int64_t bytes = 0; writer.shard < file.shards.size(); ++writer.shard) {
    const auto& [tensor, box] = file.shards[writer.shard];
    const int64_t times = 1 + tensor->copies;
    const Dims sizes =
        SlabSizes(box, tensor->dtype, std::max<int64_t>(kBytes / times, 8));
    if (!writer.slab) writer.slab = Box{box.offsets, sizes};
    bytes += writer.slab->num_elements() * BitWidth(tensor->dtype) / 8 * times;
    if (!turn.slabs.empty() &&
        (bytes > kBytes || turn.slabs.size() == kMaxSlabs)) {
      return turn;
    }
    turn.slabs.push_back({{tensor, *writer.slab}, /*ends_shard=*/false});
    if (NextSlab(box, sizes, *writer.slab)) return turn;
    turn.slabs.back().ends_shard = true;
    writer.slab.reset();
  }
  turn.ends_file = true;
  ++writer.file;
  writer.shard = 0;
  return turn;
}

}  // namespace shardkit::internal
