#ifndef SHARDKIT_COLLECTIVES_EXCHANGE_EXCHANGE_H_
#define SHARDKIT_COLLECTIVES_EXCHANGE_EXCHANGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "shardkit/base/reusable_list.h"
#include "shardkit/collectives/exchange/stream.h"
#include "shardkit/tensor/kernels/reduce.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

struct Reduction {
  Reducer reducer;
  int64_t divisor = 1;
};

// One rank's transfers that may all happen at the same time. A stage either
// copies or reduces. Peers are group ranks. The tensors have been checked, and
// their memory must outlive the stage. Empty ranges are ignored.
//
// For each pair of ranks, the sender and the receiver must add ranges of the
// same sizes in the same order.
class Stage {
 public:
  struct Outgoing {
    int peer = 0;
    Stream stream;
    // For a reduction: the first rank of our team, and our place in the team.
    int team = 0;
    int position = 0;

    void Clear() { stream.Clear(); }
  };

  struct Incoming {
    std::vector<int> team;  // For a copy, just the sender.
    Stream stream;
    Stream own;  // This rank's addends, if it is in the team.
    // If the reducer widens, the F32 bytes of the results. `stream` then only
    // says how the addends are cut, and each of its messages is twice that
    // here.
    Stream wide;

    void Clear();
  };

  struct LocalCopy {
    StridedArray from;
    StridedArray to;
  };

  // For a stage that copies. The peer is never this rank. Copy casts if the
  // dtypes differ, for which CanCast must hold.
  void Send(int peer, ByteRange from);
  void Receive(int peer, ByteRange to);
  void Copy(const StridedArray& from, const StridedArray& to);

  // For a tensor that already holds its result. Nothing moves, but the call
  // still waits for the caller's work on its device.
  void Keep(const StridedArray& tensor);

  // For a stage that reduces. A team lists two or more ranks in the order in
  // which their addends are combined, and no rank is in two teams. The reducing
  // rank calls Reduce, and each other member calls Contribute. If the reducing
  // rank is a member it passes `own`, which may be the very same bytes as `to`.
  // SetReduction comes first. If its reducer widens, `to` is F32 and has twice
  // the bytes of an addend.
  void SetReduction(const Reduction& reduction) { reduction_ = reduction; }
  void Contribute(int peer, int team_leader, int position, ByteRange from);
  void Reduce(absl::Span<const int> team, std::optional<ByteRange> own,
              ByteRange to);

  void Clear();

  const std::optional<Reduction>& reduction() const { return reduction_; }
  const ReusableList<Outgoing>& outgoing() const { return outgoing_; }
  const ReusableList<Incoming>& incoming() const { return incoming_; }
  const std::vector<LocalCopy>& host_copies() const { return host_copies_; }
  // Those with either side on a CUDA device.
  const std::vector<LocalCopy>& device_copies() const { return device_copies_; }

  bool empty() const {
    return outgoing_.empty() && incoming_.empty() && host_copies_.empty() &&
           device_copies_.empty();
  }

  // The CUDA devices of all the tensors that it was given.
  const std::vector<int>& devices() const { return devices_; }

 private:
  void Append(Stream& stream, ByteRange range);
  void NoteDevice(int device);

  std::optional<Reduction> reduction_;
  ReusableList<Outgoing> outgoing_;
  ReusableList<Incoming> incoming_;
  // Places in those lists, or -1: by peer, and by the team's first rank.
  std::vector<int> outgoing_index_;
  std::vector<int> incoming_index_;
  std::vector<LocalCopy> host_copies_;
  std::vector<LocalCopy> device_copies_;
  std::vector<int> devices_;
};

// All that one rank moves in one call. It finishes a stage before it starts the
// next, so a later stage may send what an earlier one received. Every rank must
// have the same number of stages, however idle it is in some.
class Exchange {
 public:
  // References to earlier stages become invalid.
  Stage& AddStage() { return stages_.Add(); }

  // Keeps its memory for the next call.
  void Clear() {
    stages_.Clear();
    owned_.clear();
    subject_.clear();
  }

  // For people to tell calls apart, as in "w and 2 more".
  void SetSubject(std::string subject) { subject_ = std::move(subject); }
  const std::string& subject() const { return subject_; }

  // Keeps memory that its stages use.
  void Own(std::shared_ptr<void> memory) {
    owned_.push_back(std::move(memory));
  }

  const ReusableList<Stage>& stages() const { return stages_; }

  struct Totals {
    int64_t bytes_sent = 0;
    int64_t bytes_received = 0;
    size_t entries = 0;  // Ranges and local copies.
    bool uses_device = false;
  };
  Totals TotalsFor(int rank) const;

 private:
  ReusableList<Stage> stages_;
  std::vector<std::shared_ptr<void>> owned_;
  std::string subject_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_EXCHANGE_EXCHANGE_H_
