#ifndef SHARDKIT_TESTS_CUDA_FAKE_MEMORY_H_
#define SHARDKIT_TESTS_CUDA_FAKE_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "shardkit/tensor/cuda/runtime.h"

namespace shardkit::fake_gpu {

// The allocations of the fake GPUs. A device's addresses are reserved but not
// readable, and its bytes lie elsewhere. Not thread-safe.
class Memory {
 public:
  static constexpr int kPinned = -1;
  using Handle = internal::CudaRuntime::IpcHandle;

  enum class Kind : uint8_t { kPooled, kExported, kImported, kHost };

  struct Place {
    int device;  // Or kPinned.
    std::byte* bytes;
    Kind kind = Kind::kPooled;
  };

  // Filled with rubbish. Null if the system refuses.
  std::byte* Allocate(int device, int64_t size);

  // These two use memory that processes really share. Import returns null if
  // its owner has gone, or is this process.
  std::byte* Export(int device, int64_t size, Handle& handle);
  std::byte* Import(int device, const Handle& handle);

  // Returns false unless `address` starts an allocation of that kind.
  bool Free(std::byte* address, Kind kind);

  // None unless the range lies within one allocation.
  std::optional<Place> Find(const std::byte* address, int64_t size) const;

  int64_t BytesInUse(Kind kind) const;

 private:
  struct Allocation {
    Place place;
    int64_t size;
    std::shared_ptr<void> storage;
  };

  std::byte* Add(Allocation allocation);

  std::map<const std::byte*, Allocation> allocations_;
};

}  // namespace shardkit::fake_gpu

#endif  // SHARDKIT_TESTS_CUDA_FAKE_MEMORY_H_
