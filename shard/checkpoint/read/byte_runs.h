#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_BYTE_RUNS_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_BYTE_RUNS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/annotate.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// Where the bytes of a box lie in a row-major array of shape `extents`: in runs
// of equal length, at rising offsets.
class ByteRuns {
 public:
  static absl::StatusOr<ByteRuns> Create(const Dims& extents, const Box& box,
                                         DType dtype) {
    const int bits = BitWidth(dtype);
    bool whole = true;
    const auto to_bytes = [&](int64_t elements) {
      whole = whole && elements % 8 * bits % 8 == 0;
      return ElementsToBytes(elements, bits);
    };
    ByteRuns runs;
    int64_t stride = 1;
    int64_t run = 1;
    int64_t start = 0;
    for (int dim = box.ndim() - 1; dim >= 0; --dim) {
      if (run == stride) {
        run *= box.sizes[dim];
      } else if (box.sizes[dim] > 1) {
        runs.axes_.push_back({box.sizes[dim], to_bytes(stride)});
      }
      start += box.offsets[dim] * stride;
      stride *= extents[dim];
    }
    runs.start_ = to_bytes(start);
    runs.length_ = to_bytes(run);
    if (whole) return runs;
    return Invalid("the box ", box.ToString(), " cuts ", DTypeName(dtype),
                   DimsToString(extents), " inside a byte");
  }

  int64_t length() const { return length_; }

  // The rest of the run that holds the box's byte number `at`.
  Interval From(int64_t at) const {
    int64_t index = at / length_;
    Interval rest = {start_ + at % length_, length_ - at % length_};
    for (const Step& axis : axes_) {
      rest.offset += index % axis.count * axis.stride;
      index /= axis.count;
    }
    return rest;
  }

 private:
  struct Step {
    int64_t count;
    int64_t stride;
  };

  std::vector<Step> axes_;  // Innermost first.
  int64_t start_ = 0;
  int64_t length_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_BYTE_RUNS_H_
