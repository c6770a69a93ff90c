#ifndef SHARDKIT_TENSOR_CUDA_EXPORTED_BLOCK_H_
#define SHARDKIT_TENSOR_CUDA_EXPORTED_BLOCK_H_

// Device memory that other processes of the host can read, through CUDA IPC.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "shardkit/tensor/cuda/runtime.h"
#include "shardkit/tensor/memory/allocator.h"

namespace shardkit::internal {

// A block that one call at a time borrows from the process's pool. Freeing it
// while another process has it open is undefined, and a rank that is killed
// tells nobody that it has let go. So the pool keeps it for good, and there are
// as many as were ever in use at once.
class ExportedBlock {
 public:
  // What another process needs to open it.
  struct Name {
    CudaRuntime::IpcHandle handle;
    uint64_t token;  // Random, and also stored in the block.
  };

  struct GiveBack {
    void operator()(ExportedBlock* block) const;
  };
  using Lease = std::unique_ptr<ExportedBlock, GiveBack>;

  static absl::StatusOr<Lease> Take(int device, int64_t bytes);

  // The data of another process's block. Fails unless a kernel on `device` has
  // read the right token from it.
  static absl::StatusOr<Block> Open(const Name& name, int device);

  std::byte* data() const { return data_; }
  const Name& name() const { return name_; }

 private:
  ExportedBlock() = default;

  absl::Status WriteToken();

  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  int device_ = 0;
  Name name_ = {};
  ExportedBlock* next_idle_ = nullptr;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_EXPORTED_BLOCK_H_
