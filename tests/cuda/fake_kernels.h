#ifndef SHARDKIT_TESTS_CUDA_FAKE_KERNELS_H_
#define SHARDKIT_TESTS_CUDA_FAKE_KERNELS_H_

#include <cstdint>
#include <optional>

#include "shardkit/tensor/cuda/kernels/launches.h"
#include "shardkit/tests/cuda/fake_memory.h"

namespace shardkit::fake_gpu {

// A launch whose addresses have become those at which the host has the bytes.
struct HostLaunch {
  // None if the launch reaches memory that `device` cannot, writes to another
  // process's, or copies unaligned words.
  static std::optional<HostLaunch> Of(const internal::KernelLaunch& launch,
                                      const Memory& memory, int device);

  // Runs the kernel's own code. Blocks and threads go backwards, and there are
  // so few blocks that they have to loop.
  void Run() const;

  internal::KernelLaunch launch;
  int64_t bytes_to_host = 0;
  int64_t bytes_from_host = 0;
};

}  // namespace shardkit::fake_gpu

#endif  // SHARDKIT_TESTS_CUDA_FAKE_KERNELS_H_
