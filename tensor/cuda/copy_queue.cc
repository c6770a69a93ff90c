#include "shardkit/tensor/cuda/copy_queue.h"

#include <algorithm>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/kernel_plan.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {
namespace {

// CUDA's 2-D copy has a fixed cost for each row, so our kernel is used for rows
// of fewer bytes than this.
constexpr int64_t kMin2DWidth = 512;

constexpr int64_t kUncastBytes = 1 << 20;

bool Fits2D(const CopyLoop& loop, int64_t max_pitch) {
  if (loop.axes.size() != 1 || loop.run < kMin2DWidth) return false;
  const Axis& rows = loop.axes.front();
  return std::min(rows.from_stride, rows.to_stride) >= loop.run &&
         std::max(rows.from_stride, rows.to_stride) <= max_pitch;
}

}  // namespace

void CopyQueue::Submit(int device,
                       absl::FunctionRef<absl::Status(PooledStream&)> work) {
  if (!status_.ok()) return;
  auto lane = std::find_if(lanes_.begin(), lanes_.end(), [&](const Lane& it) {
    return it.stream->device() == device;
  });
  if (lane == lanes_.end()) {
    absl::StatusOr<PooledStream::Lease> stream = PooledStream::Take(device);
    status_ = Annotate(stream.status(), "cuda:", device);
    if (!stream.ok()) return;
    lane = lanes_.insert(lanes_.end(), Lane{*std::move(stream)});
  }
  lane->unmarked = true;
  status_ = Annotate(
      OnDevice(device, [&](CudaRuntime&) { return work(*lane->stream); }),
      "cuda:", device);
}

void CopyQueue::Start(int device, const CopyLoop& loop, const std::byte* from,
                      std::byte* to, bool within_device) {
  if (loop.run == 0) return;
  Submit(device, [&](PooledStream& stream) {
    CudaRuntime& runtime = stream.runtime();
    if (loop.axes.empty()) {
      return runtime.Copy(from, to, loop.run, stream.handle());
    }
    // Within a device, a 2-D copy may refuse a pitch that CUDA did not choose.
    if (!within_device && Fits2D(loop, stream.max_pitch())) {
      const Axis& rows = loop.axes.front();
      return runtime.Copy2D(from, rows.from_stride, to, rows.to_stride,
                            loop.run, rows.size, stream.handle());
    }
    absl::Status status;
    PlanKernels(loop, from, to, [&](KernelCopy& copy) {
      if (status.ok()) status = runtime.Launch(copy, stream.handle());
    });
    return status;
  });
}

absl::Status CopyQueue::ReserveForCasts() {
  if (uncast_ == nullptr) {
    SHARDKIT_ASSIGN_OR_RETURN(uncast_, LeasePinned(kUncastBytes));
  }
  return absl::OkStatus();
}

void CopyQueue::ForEachCastPiece(
    const ByteView& view, int64_t count,
    absl::FunctionRef<void(int64_t, int64_t)> visit) {
  status_.Update(ReserveForCasts());
  const int64_t step =
      kUncastBytes / BitWidth(view.stored_dtype()) * BitWidth(view.dtype());
  for (int64_t at = 0; at < count && status_.ok(); at += step) {
    visit(at, std::min(step, count - at));
  }
}

// The kernel writes and reads pinned memory itself, in the order of the stream,
// so packing needs neither scratch on the device nor a second copy.
void CopyQueue::Pack(const ByteView& view, int64_t begin, int64_t count,
                     std::byte* out) {
  if (!view.on_device()) return view.Pack(begin, count, out);
  if (view.casts()) {
    return ForEachCastPiece(view, count, [&](int64_t at, int64_t bytes) {
      Pack(view.As(view.stored_dtype()), view.StoredBytes(begin + at),
           view.StoredBytes(bytes), uncast_.get());
      WaitForAll();
      CastElements(view.stored_dtype(), uncast_.get(), view.dtype(), out + at,
                   8 * bytes / BitWidth(view.dtype()));
    });
  }
  view.ForEachBox(begin, count,
                  [&](CopyLoop& loop, std::byte* first, int64_t at) {
                    MergeAxes(loop);
                    Start(view.device(), loop, first, out + at, false);
                  });
}

void CopyQueue::Unpack(const ByteView& view, int64_t begin, int64_t count,
                       const std::byte* in) {
  if (!view.on_device()) return view.Unpack(begin, count, in);
  if (view.casts()) {
    return ForEachCastPiece(view, count, [&](int64_t at, int64_t bytes) {
      WaitForAll();
      CastElements(view.dtype(), in + at, view.stored_dtype(), uncast_.get(),
                   8 * bytes / BitWidth(view.dtype()));
      Unpack(view.As(view.stored_dtype()), view.StoredBytes(begin + at),
             view.StoredBytes(bytes), uncast_.get());
    });
  }
  view.ForEachBox(begin, count,
                  [&](CopyLoop& loop, std::byte* first, int64_t at) {
                    Reverse(loop);
                    MergeAxes(loop);
                    Start(view.device(), loop, in + at, first, false);
                  });
}

void CopyQueue::Copy(const StridedArray& from, const StridedArray& to) {
  CopyLoop loop = MakeCopyLoop(from, to);
  SortByTarget(loop);
  Start((to.device().is_cuda() ? to : from).device().index(), loop, from.data(),
        MutableData(to), from.device() == to.device());
}

void CopyQueue::Fill(const StridedArray& to, const std::byte* element,
                     int64_t size) {
  CopyLoop loop = MakeCopyLoop(to, to);
  SortByTarget(loop);
  for (Axis& axis : loop.axes) axis.from_stride = 0;
  Submit(to.device().index(), [&](PooledStream& stream) {
    absl::Status status;
    PlanKernels(loop, nullptr, MutableData(to), [&](KernelCopy& copy) {
      for (int i = 0; i < KernelCopy::kPatternBytes; ++i) {
        copy.pattern[i] = element[i % size];
      }
      if (status.ok()) status = stream.runtime().Launch(copy, stream.handle());
    });
    return status;
  });
}

CopyQueue::Fence CopyQueue::Mark() {
  ++last_fence_;
  for (Lane& lane : lanes_) {
    if (!std::exchange(lane.unmarked, false)) continue;
    PooledStream& stream = *lane.stream;
    const absl::StatusOr<CudaRuntime::Event> event =
        stream.Record(stream.handle());
    status_.Update(Annotate(event.status(), "cuda:", stream.device()));
    if (event.ok()) markers_.push_back({last_fence_, &stream, *event});
  }
  return last_fence_;
}

void CopyQueue::Wait(Fence fence) {
  for (; !markers_.empty() && markers_.front().fence <= fence;
       markers_.pop_front()) {
    PooledStream& stream = *markers_.front().stream;
    const CudaRuntime::Event event = markers_.front().event;
    status_.Update(Annotate(stream.runtime().SynchronizeEvent(event),
                            "cuda:", stream.device()));
    stream.Recycle(event);
  }
}

}  // namespace shardkit::internal
