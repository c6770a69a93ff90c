#ifndef SHARDKIT_COLLECTIVES_ENGINE_TRANSFER_QUEUE_H_
#define SHARDKIT_COLLECTIVES_ENGINE_TRANSFER_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "shardkit/collectives/transport/route.h"

namespace shardkit::internal {

// A message's place in the one order that all ranks of a call share. Its sender
// and its receiver work out the same value.
struct Turn {
  // The message's number in its stream.
  int64_t number = 0;
  // For a reduction: the first rank of the sender's team, and its place there.
  int team = 0;
  int position = 0;
  // How many ranks ahead of the sender the receiver is.
  int distance = 0;

  friend bool operator<(const Turn& a, const Turn& b) {
    return std::tie(a.number, a.team, a.position, a.distance) <
           std::tie(b.number, b.team, b.position, b.distance);
  }
};

struct TurnedTransfer {
  Turn turn;
  Transfer transfer;
};

// A queue that allocates nothing while it holds no more than was reserved.
class TransferQueue {
 public:
  void Reserve(size_t count) { items_.reserve(2 * count + 1); }

  void Clear() {
    items_.clear();
    first_ = 0;
  }

  bool empty() const { return first_ == items_.size(); }
  int size() const { return static_cast<int>(items_.size() - first_); }
  TurnedTransfer& front() { return items_[first_]; }

  void Push(const TurnedTransfer& item) { items_.push_back(item); }

  void Pop() {
    if (2 * ++first_ < items_.size()) return;
    items_.erase(items_.begin(),
                 items_.begin() + static_cast<ptrdiff_t>(first_));
    first_ = 0;
  }

 private:
  std::vector<TurnedTransfer> items_;
  size_t first_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_ENGINE_TRANSFER_QUEUE_H_
