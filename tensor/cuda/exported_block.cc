#include "shardkit/tensor/cuda/exported_block.h"

#include <cstring>
#include <mutex>
#include <random>

#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/cuda/stream_pool.h"

namespace shardkit::internal {
namespace {

// The token lies this far before the data, which so stays aligned.
constexpr int64_t kTokenOffset = 512;

std::mutex exported_mutex;
ExportedBlock* first_idle_block = nullptr;

// A kernel does it, since that a copy works does not show that kernels can
// reach another GPU.
absl::Status MoveToken(int device, const std::byte* from, std::byte* to) {
  KernelCopy copy;
  copy.from = from;
  copy.to = to;
  copy.width = sizeof(uint64_t);
  copy.words = copy.size[0] = copy.axes = 1;
  SHARDKIT_ASSIGN_OR_RETURN(const auto stream, PooledStream::Take(device));
  return OnDevice(device, [&](CudaRuntime& runtime) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(runtime.Launch(copy, stream->handle()));
    return runtime.SynchronizeStream(stream->handle());
  });
}

}  // namespace

void ExportedBlock::GiveBack::operator()(ExportedBlock* block) const {
  const std::lock_guard lock(exported_mutex);
  block->next_idle_ = first_idle_block;
  first_idle_block = block;
}

absl::StatusOr<ExportedBlock::Lease> ExportedBlock::Take(int device,
                                                         int64_t bytes) {
  // In a forked child, the pool's memory is not there.
  SHARDKIT_RETURN_IF_ERROR(GetCudaRuntime().status());
  Lease lease;
  {
    const std::lock_guard lock(exported_mutex);
    for (ExportedBlock** link = &first_idle_block; *link != nullptr;
         link = &(*link)->next_idle_) {
      if ((*link)->device_ != device || (*link)->bytes_ < bytes) continue;
      lease.reset(*link);
      *link = lease->next_idle_;
      break;
    }
  }
  if (lease == nullptr) {
    std::unique_ptr<ExportedBlock> made(new ExportedBlock);
    made->device_ = device;
    made->bytes_ = bytes;
    SHARDKIT_RETURN_IF_ERROR(
        OnDevice(device, [&](CudaRuntime& runtime) -> absl::Status {
          SHARDKIT_ASSIGN_OR_RETURN(
              std::byte* const memory,
              runtime.AllocateExported(kTokenOffset + bytes,
                                       made->name_.handle));
          made->data_ = memory + kTokenOffset;
          lease.reset(made.release());
          return absl::OkStatus();
        }));
  }
  if (lease->name_.token == 0) SHARDKIT_RETURN_IF_ERROR(lease->WriteToken());
  return lease;
}

absl::Status ExportedBlock::WriteToken() {
  std::random_device random;
  const uint64_t token = uint64_t{random()} << 32 | random() | 1;
  SHARDKIT_ASSIGN_OR_RETURN(const Block pinned, LeasePinned(sizeof(token)));
  std::memcpy(pinned.get(), &token, sizeof(token));
  SHARDKIT_RETURN_IF_ERROR(
      MoveToken(device_, pinned.get(), data_ - kTokenOffset));
  name_.token = token;
  return absl::OkStatus();
}

absl::StatusOr<Block> ExportedBlock::Open(const Name& name, int device) {
  SHARDKIT_ASSIGN_OR_RETURN(const Block whole,
                            ImportOnCuda(device, name.handle));
  SHARDKIT_ASSIGN_OR_RETURN(const Block pinned,
                            LeasePinned(sizeof(name.token)));
  std::memset(pinned.get(), 0, sizeof(name.token));
  SHARDKIT_RETURN_IF_ERROR(MoveToken(device, whole.get(), pinned.get()));
  if (std::memcmp(pinned.get(), &name.token, sizeof(name.token)) != 0) {
    return absl::DataLossError("it opened, but gave the wrong bytes");
  }
  return Block(whole, whole.get() + kTokenOffset);
}

}  // namespace shardkit::internal
