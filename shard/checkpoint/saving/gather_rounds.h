#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_GATHER_ROUNDS_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_GATHER_ROUNDS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/tensor/box.h"

namespace shardkit::internal {

// The timetable for files whose writers do not hold their data. In a round each
// writer receives the next few slabs of its current file. Every rank works out
// the same rounds, without communicating.
class GatherRounds {
 public:
  // What a writer receives in one round, counting the tensors' copies.
  static constexpr int64_t kBytes = 4 << 20;
  static constexpr size_t kMaxSlabs = 256;

  struct Shard {
    const TensorToSave* tensor;
    Box box;
  };

  struct Slab : Shard {
    bool ends_shard;
  };

  // One writer's part in a round. It has at most one slab of a tensor.
  struct Turn {
    GlobalRank writer;
    const std::string* file;
    std::vector<Slab> slabs;
    bool ends_file;
  };

  // A writer's files follow each other in the order in which they are added.
  // `shards` may be in any order.
  void AddFile(GlobalRank writer, std::string name, std::vector<Shard> shards);

  bool done() const;
  std::vector<Turn> Next();

  // Goes back to the first round. It cannot fail.
  void Restart();

 private:
  struct File {
    std::string name;
    std::vector<Shard> shards;  // As they are stored, without the empty ones.
  };

  struct Writer {
    std::vector<File> files;
    // What comes next. There is no slab before a shard has been begun.
    size_t file = 0;
    size_t shard = 0;
    std::optional<Box> slab;
  };

  static Turn NextTurn(GlobalRank rank, Writer& writer);

  std::map<GlobalRank, Writer> writers_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_GATHER_ROUNDS_H_
