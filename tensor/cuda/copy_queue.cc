#include "shardkit/tensor/cuda/copy_queue.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {
namespace {

// CUDA's 2-D copy has a fixed cost for each row, so our kernel is used for rows
// of fewer bytes than this.
constexpr int64_t kMin2DWidth = 512;

// A larger copy to or from the host is left to the copy engines, which need not
// wait for this process's turn on the GPU.
constexpr int64_t kMaxBatchedHostBytes = 8 << 10;

bool Fits2D(const CopyLoop& loop, int64_t max_pitch) {
  if (loop.axes.size() != 1 || loop.run < kMin2DWidth) return false;
  const Axis& rows = loop.axes.front();
  return std::min(rows.from_stride, rows.to_stride) >= loop.run &&
         std::max(rows.from_stride, rows.to_stride) <= max_pitch;
}

bool IsOneRun(const KernelBatch::Job& job) {
  return job.from_number == Number::kRaw && job.axes == 1 &&
         job.from_stride[0] == job.width && job.to_stride[0] == job.width;
}

// The size of so many of a view's bytes in its memory, and the other way round.
int64_t InMemory(const ByteView& view, int64_t bytes) {
  return view.casts() ? view.StoredBytes(bytes) : bytes;
}

int64_t InSequence(const ByteView& view, int64_t bytes) {
  return bytes * BitWidth(view.dtype()) / BitWidth(view.stored_dtype());
}

}  // namespace

void CopyQueue::Submit(int device,
                       absl::FunctionRef<absl::Status(Lane&)> work) {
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
  status_ =
      Annotate(OnDevice(device, [&](CudaRuntime&) { return work(*lane); }),
               "cuda:", device);
}

absl::Status CopyQueue::AddToBatch(Lane& lane, const KernelBatch::Job& job) {
  if (lane.batch == nullptr) lane.batch = std::make_unique<KernelBatch>();
  KernelBatch& batch = *lane.batch;
  batch.jobs[batch.count++] = job;
  return batch.count == KernelBatch::kMaxJobs ? LaunchBatch(lane)
                                              : absl::OkStatus();
}

absl::Status CopyQueue::LaunchBatch(Lane& lane) {
  if (lane.batch == nullptr || lane.batch->count == 0) return absl::OkStatus();
  const PooledStream& stream = *lane.stream;
  const KernelBatch::Job& first = lane.batch->jobs[0];
  absl::Status status =
      lane.batch->count == 1 && IsOneRun(first)
          ? stream.runtime().Copy(first.from, first.to,
                                  first.words * first.width, stream.handle())
          : stream.runtime().Launch(*lane.batch, stream.handle());
  lane.batch->count = 0;
  return status;
}

void CopyQueue::Start(int device, CopyLoop& loop, CopyDTypes dtypes,
                      const std::byte* from, std::byte* to,
                      bool within_device) {
  SortByTarget(loop);
  PlanCopy(loop, dtypes, from, to, [&](KernelCopy& copy) {
    Submit(device, [&](Lane& lane) {
      CudaRuntime& runtime = lane.stream->runtime();
      const CudaStream stream = lane.stream->handle();
      if (const auto job = AsJob(copy);
          job &&
          (within_device || copy.words * copy.width <= kMaxBatchedHostBytes)) {
        return AddToBatch(lane, *job);
      }
      if (!dtypes.casts() && loop.axes.empty()) {
        return runtime.Copy(from, to, loop.run, stream);
      }
      // Within a device, a 2-D copy may refuse a pitch that CUDA did not
      // choose.
      if (!dtypes.casts() && !within_device &&
          Fits2D(loop, lane.stream->max_pitch())) {
        const Axis& rows = loop.axes.front();
        return runtime.Copy2D(from, rows.from_stride, to, rows.to_stride,
                              loop.run, rows.size, stream);
      }
      if (const auto tiles = AsTiles(copy))
        return runtime.Launch(*tiles, stream);
      return runtime.Launch(copy, stream);
    });
  });
}

// A kernel writes and reads pinned memory itself, in the order of the stream,
// so packing needs neither scratch on the device nor a second copy.
void CopyQueue::Pack(const ByteView& view, int64_t begin, int64_t count,
                     std::byte* out) {
  if (!view.on_device()) return view.Pack(begin, count, out);
  view.ForEachBox(
      InMemory(view, begin), InMemory(view, count),
      [&](CopyLoop& loop, std::byte* first, int64_t at) {
        Start(view.device(), loop,
              {view.stored_dtype(), view.stored_dtype(), view.dtype()}, first,
              out + InSequence(view, at), packed_ == Packed::kOnDevice);
      });
}

void CopyQueue::Unpack(const ByteView& view, int64_t begin, int64_t count,
                       const std::byte* in) {
  if (!view.on_device()) return view.Unpack(begin, count, in);
  view.ForEachBox(
      InMemory(view, begin), InMemory(view, count),
      [&](CopyLoop& loop, std::byte* first, int64_t at) {
        Reverse(loop);
        Start(view.device(), loop,
              {view.stored_dtype(), view.dtype(), view.stored_dtype()},
              in + InSequence(view, at), first, packed_ == Packed::kOnDevice);
      });
}

void CopyQueue::Copy(const StridedArray& from, const StridedArray& to) {
  const int device = (to.device().is_cuda() ? to : from).device().index();
  if (from.device().is_cuda() && from.device().index() != device) {
    return Submit(device, [&](Lane& lane) {
      return lane.stream->runtime().CopyBetween(
          from.data(), from.device().index(), MutableData(to), device,
          to.num_bytes(), lane.stream->handle());
    });
  }
  CopyLoop loop = MakeCopyLoop(from, to);
  Start(device, loop, {from.dtype(), from.dtype(), to.dtype()}, from.data(),
        MutableData(to), from.device() == to.device());
}

void CopyQueue::CopyBytes(int device, const std::byte* from, std::byte* to,
                          int64_t count) {
  CopyLoop loop{{}, count};
  Start(device, loop, {}, from, to, /*within_device=*/true);
}

void CopyQueue::Fill(const StridedArray& to, const std::byte* element,
                     int64_t size) {
  CopyLoop loop = MakeCopyLoop(to, to);
  SortByTarget(loop);
  for (Axis& axis : loop.axes) axis.from_stride = 0;
  PlanCopy(loop, {}, nullptr, MutableData(to), [&](KernelCopy& copy) {
    for (int i = 0; i < KernelCopy::kPatternBytes; ++i) {
      copy.pattern[i] = element[i % size];
    }
    Submit(to.device().index(), [&](Lane& lane) {
      return lane.stream->runtime().Launch(copy, lane.stream->handle());
    });
  });
}

void CopyQueue::Reduce(int device, const KernelReduce& step) {
  Submit(device, [&](Lane& lane) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(LaunchBatch(lane));
    return lane.stream->runtime().Launch(step, lane.stream->handle());
  });
}

CopyQueue::Fence CopyQueue::Mark() {
  ++last_fence_;
  for (Lane& lane : lanes_) {
    PooledStream& stream = *lane.stream;
    if (lane.batch != nullptr && lane.batch->count > 0) {
      Submit(stream.device(), [](Lane& same) { return LaunchBatch(same); });
    }
    if (!std::exchange(lane.unmarked, false)) continue;
    const absl::StatusOr<CudaRuntime::Event> event =
        stream.Record(stream.handle());
    status_.Update(Annotate(event.status(), "cuda:", stream.device()));
    if (event.ok()) markers_.push_back({last_fence_, &stream, *event});
  }
  return last_fence_;
}

void CopyQueue::Retire(const absl::Status& outcome) {
  PooledStream& stream = *markers_.front().stream;
  status_.Update(Annotate(outcome, "cuda:", stream.device()));
  stream.Recycle(markers_.front().event);
  markers_.pop_front();
}

bool CopyQueue::Reached(Fence fence) {
  while (!markers_.empty() && markers_.front().fence <= fence) {
    const Marker& next = markers_.front();
    const absl::StatusOr<bool> done =
        next.stream->runtime().QueryEvent(next.event);
    if (done.ok() && !*done) return false;
    Retire(done.status());
  }
  return true;
}

void CopyQueue::Wait(Fence fence) {
  while (!markers_.empty() && markers_.front().fence <= fence) {
    const Marker& next = markers_.front();
    Retire(next.stream->runtime().SynchronizeEvent(next.event));
  }
}

}  // namespace shardkit::internal
