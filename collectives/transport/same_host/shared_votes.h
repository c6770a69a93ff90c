#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SHARED_VOTES_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SHARED_VOTES_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "shardkit/collectives/transport/same_host/counter.h"
#include "shardkit/collectives/transport/same_host/link.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// The votes between this rank and one neighbour. Each has two cells, and puts
// vote n in cell n % 2. Nobody finishes an agreement before all have entered
// it, so the neighbour is done with vote n before vote n + 2 is written.
//
// A cell starts with a Counter of the votes that it has held. So the cache line
// that announces a vote also brings its start.
class SharedVotes final : public VoteCells {
 public:
  // `ours` and `theirs` are the first of two cells of `cell_bytes` each.
  SharedVotes(Channel& network, int rank, const Neighbour& peer,
              std::byte* ours, const std::byte* theirs, int64_t cell_bytes)
      : network_(network),
        rank_(rank),
        peer_(peer),
        ours_(ours),
        theirs_(theirs),
        cell_bytes_(cell_bytes) {}

  std::byte* Next() override { return ours_ + sent_ % 2 * cell_bytes_; }

  void Send() override {
    // Raising stalls until the cache line is ours. Fetch theirs meanwhile.
    __builtin_prefetch(TheirNext());
    reinterpret_cast<Counter*>(Next())->Raise(peer_.theirs->asleep);
    ++sent_;
  }

  absl::Status Receive(const std::byte*& vote) override {
    vote = TheirNext();
    const auto count = static_cast<uint32_t>(received_++ / 2 + 1);
    return peer_.Await(*reinterpret_cast<const Counter*>(vote), count, network_,
                       Lane::kVote, rank_);
  }

 private:
  static_assert(sizeof(Counter) == kReservedBytes);

  const std::byte* TheirNext() const {
    return theirs_ + received_ % 2 * cell_bytes_;
  }

  Channel& network_;
  const int rank_;
  const Neighbour& peer_;
  std::byte* const ours_;
  const std::byte* const theirs_;
  const int64_t cell_bytes_;
  int64_t sent_ = 0;
  int64_t received_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SHARED_VOTES_H_
