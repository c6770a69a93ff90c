#include "shardkit/shard/flat/range_boxes.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace shardkit::internal {

std::vector<Box> BoxesOfRange(const Shape& shape, int64_t begin, int64_t end) {
  std::vector<Box> boxes;
  while (begin < end) {
    // The largest box that starts here. It stays whole in the dimensions after
    // the first one of which a full step fits.
    Box box = Box::Whole(shape);
    int64_t step = shape.num_elements();
    for (int dim = 0; dim < shape.ndim(); ++dim) {
      step /= shape[dim];
      box.offsets[dim] = begin / step % shape[dim];
      box.sizes[dim] = 1;
      if (begin % step != 0 || end - begin < step) continue;
      box.sizes[dim] =
          std::min((end - begin) / step, shape[dim] - box.offsets[dim]);
      break;
    }
    begin += box.num_elements();
    boxes.push_back(std::move(box));
  }
  return boxes;
}

}  // namespace shardkit::internal
