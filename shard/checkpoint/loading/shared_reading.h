#ifndef SHARDKIT_SHARD_CHECKPOINT_LOADING_SHARED_READING_H_
#define SHARDKIT_SHARD_CHECKPOINT_LOADING_SHARED_READING_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/loading/read_rounds.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/plan/mapped_move.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// The part of a load in which the ranks of a host read a stored tensor once
// between them, and pass it to each other through the engine. A host is a set
// of ranks that share memory.
class SharedReading {
 public:
  // A tensor of the view that is being loaded, and where its value goes.
  struct Target {
    const std::string* name;
    Layout layout;
    absl::Span<const Tensor> locals;
  };

  // Borrows its arguments. The view has one mapping at most.
  SharedReading(const ProcessGroup& group, absl::string_view operation,
                const CheckpointView& view, std::vector<Target> targets);

  // False if it is plain, on every rank, that nothing will be shared.
  bool is_possible() const;

  // Collective over the group. Finds the hosts, and chooses what each shares.
  absl::Status Plan();

  // The stored tensors that Run reads.
  const std::set<std::string>& shared_names() const { return shared_names_; }

  // Collective over this host. `status` is this rank's so far, and an error
  // stops them all. It is returned only here, as are errors of its reading:
  // the others return OK, and the caller must then agree on the outcome.
  absl::Status Run(absl::Status status);

  int64_t bytes_read() const { return reader_.bytes_read(); }

 private:
  struct Round;

  const std::string& NameOf(int source) const;
  absl::Span<const MappedPiece> PiecesOf(size_t target);
  absl::Status JoinHost();
  void ChooseSources(const std::vector<GlobalRank>& ranks);
  absl::Status ReadRound(Round& round);

  const ProcessGroup& group_;
  const absl::string_view operation_;
  const CheckpointView& view_;
  std::vector<Target> targets_;
  ShardReader reader_;

  std::vector<int32_t> hosts_;  // For each group rank, the first on its host.
  std::shared_ptr<Communicator> host_;

  std::vector<absl::Span<const MappedPiece>> pieces_;  // Of each target.
  std::deque<MappedPiece> wholes_;  // Those pieces, if there is no mapping.
  // The shared tensors, by the numbers that pieces know them by.
  std::map<int, Demand> demands_;
  std::set<std::string> shared_names_;
  std::set<std::pair<int, size_t>> users_;  // A source, and a target of it.

  std::optional<ReadRounds> rounds_;
  Tensor slabs_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_LOADING_SHARED_READING_H_
