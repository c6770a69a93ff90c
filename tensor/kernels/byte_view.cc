#include "shardkit/tensor/kernels/byte_view.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/types/span.h"
#include "shardkit/tensor/kernels/strided_copy.h"
#include "shardkit/tensor/kernels/uncached_stores.h"

namespace shardkit::internal {
namespace {

// Visits the bytes [begin, end) of the stream that `axes` and `run` describe at
// `view`.
void CutIntoBoxes(absl::Span<const Axis> axes, int64_t run, std::byte* view,
                  int64_t begin, int64_t end, int64_t at,
                  ByteView::VisitBox visit) {
  if (axes.empty()) {
    CopyLoop loop{{}, end - begin};
    if (begin < end) visit(loop, view + begin, at);
    return;
  }
  // A partial slab along the outermost axis, whole ones, then a partial one.
  const int64_t slab = axes[0].to_stride;
  while (begin < end) {
    std::byte* const first = view + begin / slab * axes[0].from_stride;
    const int64_t skip = begin % slab;
    const int64_t whole = skip == 0 ? (end - begin) / slab : 0;
    int64_t count = whole * slab;
    if (whole > 0) {
      CopyLoop loop{{axes.begin(), axes.end()}, run};
      loop.axes[0].size = whole;
      visit(loop, first, at);
    } else {
      count = std::min(end - begin, slab - skip);
      CutIntoBoxes(axes.subspan(1), run, first, skip, skip + count, at, visit);
    }
    begin += count;
    at += count;
  }
}

void CopyBox(CopyLoop& loop, const std::byte* from, std::byte* to,
             Stores stores) {
  if (loop.axes.empty() && stores == Stores::kCached) {
    std::memcpy(to, from, loop.run);
  } else {
    StridedCopy(std::move(loop), from, to, stores);
  }
}

void PackWith(Stores stores, const ByteView& view, int64_t begin, int64_t count,
              std::byte* out) {
  view.ForEachBox(begin, count,
                  [&](CopyLoop& loop, std::byte* first, int64_t at) {
                    CopyBox(loop, first, out + at, stores);
                  });
}

Stores StoresFor(int64_t target_bytes) {
  return target_bytes >= kMinUncachedBytes ? Stores::kUncached
                                           : Stores::kCached;
}

}  // namespace

ByteView::ByteView(const StridedArray& array)
    : data_(MutableData(array)),
      loop_(MakeCopyLoop(array, array)),
      device_(array.device().is_cuda() ? array.device().index() : -1) {
  size_ = loop_.run;
  for (auto axis = loop_.axes.rbegin(); axis != loop_.axes.rend(); ++axis) {
    axis->to_stride = size_;
    size_ *= axis->size;
  }
}

void ByteView::ForEachBox(int64_t begin, int64_t count, VisitBox visit) const {
  CutIntoBoxes(loop_.axes, loop_.run, data_, begin, begin + count, 0, visit);
}

void ByteView::Pack(int64_t begin, int64_t count, std::byte* out) const {
  PackWith(Stores::kCached, *this, begin, count, out);
}

void ByteView::Unpack(int64_t begin, int64_t count, const std::byte* in) const {
  ForEachBox(begin, count, [&](CopyLoop& loop, std::byte* first, int64_t at) {
    Reverse(loop);
    CopyBox(loop, in + at, first, StoresFor(size_));
  });
}

void CopyUnchecked(const StridedArray& from, const StridedArray& to) {
  StridedCopy(MakeCopyLoop(from, to), from.data(), MutableData(to));
}

void CopySliceUnchecked(const StridedArray& from, const StridedArray& to,
                        int64_t begin, int64_t count) {
  if (to.is_contiguous()) {
    PackWith(StoresFor(to.num_bytes()), ByteView(from), begin, count,
             MutableData(to) + begin);
  } else {
    ByteView(to).Unpack(begin, count, from.data() + begin);
  }
}

}  // namespace shardkit::internal
