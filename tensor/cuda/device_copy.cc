#include "shardkit/tensor/cuda/device_copy.h"

#include <algorithm>
#include <utility>

#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/cuda/stream_pool.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kChunkBytes = 1 << 20;

// A kernel that picks shorter runs out of host memory wastes the bus.
constexpr int64_t kMinPinnedRun = 256;

bool DeviceReachesWell(const StridedArray& host) {
  CopyLoop loop = MakeCopyLoop(host, host);
  SortByTarget(loop);
  return (loop.axes.empty() || loop.run >= kMinPinnedRun) &&
         IsPinned(host.data()) && IsPinned(host.data() + SpanBytes(host) - 1);
}

bool IsDirect(const StridedArray& from, const StridedArray& to) {
  if (from.device() == to.device()) return true;
  if (from.device().is_cpu()) return DeviceReachesWell(from);
  if (to.device().is_cpu()) return DeviceReachesWell(to);
  return from.dtype() == to.dtype() && from.is_contiguous() &&
         to.is_contiguous();
}

// Whether `from` is a single element in host memory, repeated by strides of 0.
bool IsFill(const StridedArray& from, const StridedArray& to) {
  return from.device().is_cpu() && from.dtype() == to.dtype() &&
         BitWidth(from.dtype()) % 8 == 0 &&
         std::all_of(from.strides().begin(), from.strides().end(),
                     [](int64_t stride) { return stride == 0; });
}

}  // namespace

absl::Status DeviceCopier::Reserve(const StridedArray& from,
                                   const StridedArray& to) {
  if (slots_ != nullptr || from.device() == to.device() || IsFill(from, to)) {
    return absl::OkStatus();
  }
  SHARDKIT_ASSIGN_OR_RETURN(slots_, LeasePinned(kSlots * kChunkBytes));
  return absl::OkStatus();
}

void DeviceCopier::Add(const StridedArray& from, const StridedArray& to) {
  if (IsFill(from, to))
    return direct_.Fill(to, from.data(), BitWidth(from.dtype()) / 8);
  if (IsDirect(from, to)) return direct_.Copy(from, to);
  const DType staged = WireDType(from.dtype(), to.dtype());
  jobs_.push_back({ByteView(from).As(staged), ByteView(to).As(staged)});
}

std::optional<DeviceCopier::Chunk> DeviceCopier::StartChunk() {
  if (jobs_.empty()) return std::nullopt;
  Job& job = jobs_.front();
  Chunk chunk{job.to, job.begun,
              std::min(kChunkBytes, job.from.size() - job.begun), next_slot_,
              0};
  next_slot_ = (next_slot_ + 1) % kSlots;
  writes_.Wait(emptied_[chunk.slot]);
  reads_.Pack(job.from, chunk.begin, chunk.count,
              slots_.get() + chunk.slot * kChunkBytes);
  chunk.filled = reads_.Mark();
  job.begun += chunk.count;
  if (job.begun == job.from.size()) jobs_.pop_front();
  return chunk;
}

bool DeviceCopier::Step() {
  const std::optional<Chunk> read = std::exchange(reading_, StartChunk());
  if (!read) return reading_.has_value();
  reads_.Wait(read->filled);
  writes_.Unpack(read->to, read->begin, read->count,
                 slots_.get() + read->slot * kChunkBytes);
  emptied_[read->slot] = writes_.Mark();
  return true;
}

absl::Status DeviceCopier::Finish() {
  while (Step()) {
  }
  absl::Status status;
  for (CopyQueue* queue : {&direct_, &reads_, &writes_}) {
    queue->WaitForAll();
    status.Update(queue->status());
  }
  return status;
}

absl::Status AwaitCallerOf(const StridedArray& array) {
  return array.device().is_cuda() ? AwaitCallerStream(array.device().index())
                                  : absl::OkStatus();
}

absl::Status CopyAnywhere(const StridedArray& from, const StridedArray& to) {
  if (from.device().is_cpu() && to.device().is_cpu()) {
    CopyUnchecked(from, to);
    return absl::OkStatus();
  }
  if (from.num_elements() == 0) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(AwaitCallerOf(from));
  if (to.device() != from.device()) SHARDKIT_RETURN_IF_ERROR(AwaitCallerOf(to));
  DeviceCopier copier;
  SHARDKIT_RETURN_IF_ERROR(copier.Reserve(from, to));
  copier.Add(from, to);
  return copier.Finish();
}

absl::Status FillOnDevice(const StridedArray& to, const std::byte* element,
                          int64_t size) {
  if (to.num_elements() == 0) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(AwaitCallerOf(to));
  CopyQueue queue;
  queue.Fill(to, element, size);
  queue.WaitForAll();
  return queue.status();
}

absl::Status ReadFromDevice(
    const StridedArray& from,
    absl::FunctionRef<absl::Status(const std::byte*, int64_t)> consume) {
  const ByteView bytes(from);
  if (bytes.size() == 0) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(AwaitCallerOf(from));
  SHARDKIT_ASSIGN_OR_RETURN(const Block slots, LeasePinned(2 * kChunkBytes));
  CopyQueue queue;
  const auto slot = [&](int64_t at) {
    return slots.get() + at % (2 * kChunkBytes);
  };
  const auto count = [&](int64_t at) {
    return std::min(kChunkBytes, bytes.size() - at);
  };
  const auto start = [&](int64_t at) {
    if (at < bytes.size()) queue.Pack(bytes, at, count(at), slot(at));
    return queue.Mark();
  };
  CopyQueue::Fence filled = start(0);
  for (int64_t at = 0; at < bytes.size(); at += kChunkBytes) {
    queue.Wait(std::exchange(filled, start(at + kChunkBytes)));
    SHARDKIT_RETURN_IF_ERROR(queue.status());
    SHARDKIT_RETURN_IF_ERROR(consume(slot(at), count(at)));
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
