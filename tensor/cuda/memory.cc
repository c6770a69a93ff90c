#include "shardkit/tensor/cuda/memory.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <set>
#include <utility>
#include <vector>

#include "absl/numeric/bits.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/runtime.h"

namespace shardkit::internal {
namespace {

using Free = absl::Status (CudaRuntime::*)(std::byte*);

struct Freeing {
  std::byte* block;
  Free free;
  int device;  // Or -1 for pinned memory.
};

// Blocks that wait to be freed; see DeferFreeing.
struct Deferred {
  std::mutex mutex;
  std::set<int> stuck_devices;
  std::vector<Freeing> blocks;
};

Deferred& TheDeferred() {
  // Not on the heap, since the first use may be in a destructor.
  alignas(Deferred) static std::byte storage[sizeof(Deferred)];
  static auto* const deferred = new (storage) Deferred;
  return *deferred;
}

// Frees a block, except in a forked child, where it is the parent's. Errors are
// ignored, since CUDA may have shut down already if the process is exiting.
void Release(const Freeing& freeing) try {
  const absl::StatusOr<CudaRuntime*> runtime = GetCudaRuntime();
  if (!runtime.ok()) return;
  Deferred& deferred = TheDeferred();
  if (const std::lock_guard lock(deferred.mutex);
      !deferred.stuck_devices.empty()) {
    deferred.blocks.push_back(freeing);
    return;
  }
  const auto free = [&](CudaRuntime& cuda) {
    return (cuda.*freeing.free)(freeing.block);
  };
  (freeing.device < 0 ? free(**runtime) : OnDevice(freeing.device, free))
      .IgnoreError();
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  // It could not be put off, so the block is lost rather than the process.
}

Block Own(std::byte* memory, Free free, int device = -1) {
  return Block(memory,
               [=](std::byte* block) { Release({block, free, device}); });
}

struct PinnedPool {
  std::mutex mutex;
  std::multimap<int64_t, Block> idle;  // By size.
};

PinnedPool& Pool() {
  static auto* const pool = new PinnedPool;
  return *pool;
}

absl::StatusOr<Device> Resolve(Device device) {
  SHARDKIT_ASSIGN_OR_RETURN(CudaRuntime* const runtime, GetCudaRuntime());
  SHARDKIT_ASSIGN_OR_RETURN(const int count, runtime->CountDevices());
  if (device.index() >= count) {
    return Invalid("there is no such device; this process sees ", count);
  }
  if (device.index() >= 0) return device;
  SHARDKIT_ASSIGN_OR_RETURN(const int current, runtime->GetDevice());
  return Device::Cuda(current);
}

absl::Status CheckOnCuda(const StridedArray& array) {
  SHARDKIT_RETURN_IF_ERROR(Resolve(array.device()).status());
  const int device = array.device().index();
  if (device < 0) return Invalid("its device needs an index, as in \"cuda:0\"");
  if (array.num_elements() == 0) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(CudaRuntime* const runtime, GetCudaRuntime());
  for (const int64_t offset : {int64_t{0}, SpanBytes(array) - 1}) {
    SHARDKIT_ASSIGN_OR_RETURN(const CudaRuntime::Location found,
                              runtime->Locate(array.data() + offset));
    const bool on_device = found.memory == CudaRuntime::Memory::kDevice;
    if (found.memory == CudaRuntime::Memory::kManaged ||
        (on_device && found.device == device)) {
      continue;
    }
    return Invalid("its ", offset == 0 ? "first" : "last", " byte is ",
                   on_device ? absl::StrCat("on cuda:", found.device)
                             : "not in the memory of any GPU");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Device> ResolveCudaDevice(Device device) {
  absl::StatusOr<Device> resolved = Resolve(device);
  if (resolved.ok()) return resolved;
  return Annotate(resolved.status(), "cannot use ", device.ToString());
}

absl::StatusOr<Block> AllocateOnCuda(Device device, int64_t bytes) {
  if (bytes == 0) return Allocate(0);
  Block block;
  const absl::Status status =
      OnDevice(device.index(), [&](CudaRuntime& runtime) -> absl::Status {
        SHARDKIT_ASSIGN_OR_RETURN(std::byte* const memory,
                                  runtime.Allocate(bytes));
        block = Own(memory, &CudaRuntime::Free, device.index());
        return absl::OkStatus();
      });
  if (status.ok()) return block;
  return Annotate(status, "cannot allocate ", bytes, " bytes on ",
                  device.ToString());
}

absl::StatusOr<Block> ImportOnCuda(int device,
                                   const CudaRuntime::IpcHandle& handle) {
  Block block;
  SHARDKIT_RETURN_IF_ERROR(
      OnDevice(device, [&](CudaRuntime& runtime) -> absl::Status {
        SHARDKIT_ASSIGN_OR_RETURN(std::byte* const memory,
                                  runtime.Import(handle));
        block = Own(memory, &CudaRuntime::CloseImport, device);
        return absl::OkStatus();
      }));
  return block;
}

absl::StatusOr<Block> AllocatePinned(int64_t bytes) {
  const auto allocate = [&]() -> absl::StatusOr<std::byte*> {
    SHARDKIT_ASSIGN_OR_RETURN(CudaRuntime* const runtime, GetCudaRuntime());
    return runtime->AllocatePinned(std::max<int64_t>(bytes, 1));
  };
  const absl::StatusOr<std::byte*> memory = allocate();
  if (memory.ok()) return Own(*memory, &CudaRuntime::FreePinned);
  return Annotate(memory.status(), "cannot allocate ", bytes,
                  " bytes of pinned memory");
}

absl::StatusOr<Block> LeasePinned(int64_t bytes) {
  constexpr uint64_t kSmallest = 64 << 10;
  // In a forked child, the pool's memory is not there.
  SHARDKIT_RETURN_IF_ERROR(GetCudaRuntime().status());
  PinnedPool& pool = Pool();
  std::unique_lock lock(pool.mutex);
  const auto found = pool.idle.lower_bound(bytes);
  // It stays in a node of the map, so that giving it back cannot fail.
  auto held = std::make_shared<std::multimap<int64_t, Block>>();
  if (found != pool.idle.end()) held->insert(pool.idle.extract(found));
  lock.unlock();
  if (held->empty()) {
    const auto size = static_cast<int64_t>(
        absl::bit_ceil(std::max(static_cast<uint64_t>(bytes), kSmallest)));
    SHARDKIT_ASSIGN_OR_RETURN(Block block, AllocatePinned(size));
    held->emplace(size, std::move(block));
  }
  return Block(held->begin()->second.get(), [held, &pool](std::byte*) {
    const std::lock_guard giving_back(pool.mutex);
    pool.idle.merge(*held);
  });
}

void DeferFreeing(int device, bool stuck) {
  Deferred& deferred = TheDeferred();
  std::unique_lock lock(deferred.mutex);
  if (stuck) deferred.stuck_devices.insert(device);
  if (stuck || deferred.stuck_devices.erase(device) == 0) return;
  const auto blocks = std::exchange(deferred.blocks, {});
  lock.unlock();
  for (const Freeing& freeing : blocks) Release(freeing);
}

absl::Status CheckAccessible(const StridedArray& array) {
  const Device device = array.device();
  if (device.is_cpu()) return absl::OkStatus();
  return Annotate(device.is_cuda()
                      ? CheckOnCuda(array)
                      : absl::UnimplementedError(
                            "data can only be on the cpu or a CUDA device"),
                  "a tensor is on ", device.ToString());
}

}  // namespace shardkit::internal
