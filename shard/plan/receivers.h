#ifndef SHARDKIT_SHARD_PLAN_RECEIVERS_H_
#define SHARDKIT_SHARD_PLAN_RECEIVERS_H_

#include <algorithm>
#include <vector>

namespace shardkit::internal {

// Numbers, from 0, the holders of a target tile that must be sent a piece.
//
// A "position" counts all of the tile's holders, and an "index" only these
// receivers. The holders at the positions phase, phase + period, ... want the
// value (all of them, unless the target is Partial), and those that do not have
// it already are the receivers. They are computed rather than listed, since a
// list for every piece would make an all-gather quadratic to plan.
class Receivers {
 public:
  // `supplied` has the ascending positions of the holders that have the piece.
  Receivers(int holders, int period, int phase,
            const std::vector<int>& supplied)
      : holders_(holders), period_(period), phase_(phase) {
    for (const int position : supplied) {
      if (WantsValue(position)) skipped_.push_back(position / period);
    }
  }

  int size() const {
    return holders_ / period_ - static_cast<int>(skipped_.size());
  }

  bool WantsValue(int position) const { return position % period_ == phase_; }

  // The index of the receiver at a position.
  int IndexOf(int position) const {
    const int slot = position / period_;
    return slot - static_cast<int>(
                      std::lower_bound(skipped_.begin(), skipped_.end(), slot) -
                      skipped_.begin());
  }

  // The inverse of IndexOf.
  int PositionOf(int index) const {
    // Finds how many of the skipped holders come before this receiver.
    const auto before = std::partition_point(
        skipped_.begin(), skipped_.end(), [&](const int& slot) {
          return slot - (&slot - skipped_.data()) <= index;
        });
    return (index + static_cast<int>(before - skipped_.begin())) * period_ +
           phase_;
  }

 private:
  int holders_;
  int period_;
  int phase_;
  // position / period, for each holder that wants the value and has it already.
  std::vector<int> skipped_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_RECEIVERS_H_
