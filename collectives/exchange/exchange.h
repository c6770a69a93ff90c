#ifndef SHARDKIT_COLLECTIVES_EXCHANGE_EXCHANGE_H_
#define SHARDKIT_COLLECTIVES_EXCHANGE_EXCHANGE_H_

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "absl/types/span.h"
#include "shardkit/collectives/exchange/stream.h"
#include "shardkit/tensor/kernels/reduce.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

struct Reduction {
  Reducer reducer;
  int64_t divisor = 1;
};

// One rank's share of transfers that may all happen at once. A stage either
// copies or reduces. Peers are group ranks. Views have been checked, and
// must outlive the exchange. Empty pieces are ignored.
//
// For each pair of ranks, the sender and the receiver must add pieces of the
// same sizes in the same order.
class Stage {
 public:
  struct Outgoing {
    Stream stream;
    // For a reduction: the first rank of our team, and our place in the team.
    int team = 0;
    int position = 0;
  };

  struct Incoming {
    std::vector<int> team;  // For a copy, just the sender.
    Stream stream;
    Stream own;  // This rank's addends, if it is in the team.
  };

  struct LocalCopy {
    ConstTensorView from;
    TensorView to;
  };

  Stage() = default;
  explicit Stage(Reduction reduction) : reduction_(reduction) {}

  // For a stage that copies. The peer is never this rank.
  void Send(int peer, Piece from);
  void Receive(int peer, Piece to);
  void Copy(const ConstTensorView& from, const TensorView& to);

  // For a stage that reduces. A team lists two or more ranks in the order in
  // which their addends are combined, and no rank is in two teams. Each member
  // but the reducing rank contributes; if that rank is a member, it passes
  // `own`, which may be the very same bytes as `to`.
  void Contribute(int peer, int team_leader, int position, Piece from);
  void Reduce(absl::Span<const int> team, std::optional<Piece> own, Piece to);

  const std::optional<Reduction>& reduction() const { return reduction_; }
  const std::map<int, Outgoing>& outgoing() const { return outgoing_; }
  const std::map<int, Incoming>& incoming() const { return incoming_; }
  const std::vector<LocalCopy>& copies() const { return copies_; }
  // Those with a side on a CUDA device, which are not in copies().
  const std::vector<LocalCopy>& device_copies() const { return device_copies_; }

  bool empty() const {
    return outgoing_.empty() && incoming_.empty() && copies_.empty() &&
           device_copies_.empty();
  }

  // The CUDA devices of all that it was given, even a piece that is already in
  // place: the call must wait for the caller's work on that one too.
  const std::set<int>& devices() const { return devices_; }
  bool uses_device() const { return !devices_.empty(); }

 private:
  void Append(Stream& stream, Piece piece);

  std::optional<Reduction> reduction_;
  std::map<int, Outgoing> outgoing_;  // By peer.
  std::map<int, Incoming> incoming_;  // By the team's first rank.
  std::vector<LocalCopy> copies_;
  std::vector<LocalCopy> device_copies_;
  std::set<int> devices_;
};

// All that one rank moves in one call. It finishes a stage before it starts the
// next, so a later stage may send what an earlier one received. Every rank must
// have the same number of stages, however idle it is in some.
using Exchange = std::list<Stage>;

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_EXCHANGE_EXCHANGE_H_
