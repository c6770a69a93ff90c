#ifndef SHARDKIT_TESTS_CUDA_FAKE_RUNTIME_H_
#define SHARDKIT_TESTS_CUDA_FAKE_RUNTIME_H_

// Two GPUs that exist only in a test. Linking this replaces the CUDA runtime.
//
// They are as unkind as CUDA's rules allow. Touching their memory from the host
// is a segmentation fault. Work happens in stream order, but only when a wait
// forces it, so a missing wait gives wrong bytes. A call that breaks a rule of
// runtime.h, or reaches outside an allocation, is an error and is counted.

#include <cstdint>

#include "absl/time/time.h"
#include "shardkit/tensor/cuda/runtime.h"

namespace shardkit::fake_gpu {

inline constexpr int kDevices = 2;
inline constexpr int64_t kMaxPitch = 1 << 20;

struct Counters {
  int64_t misuses = 0;
  int64_t device_synchronizations = 0;
  int64_t plain_copies = 0;
  int64_t copies_2d = 0;
  int64_t kernels = 0;
  int64_t tiled_kernels = 0;
  int64_t imports = 0;
  int64_t bytes_to_host = 0;
  int64_t bytes_from_host = 0;
  // The most copies that were under way in each direction at one time.
  int64_t overlapping_copies = 0;
  // These are of the present.
  int64_t pending_operations = 0;
  int64_t device_bytes = 0;  // Of the pool.
  int64_t exported_bytes = 0;
  int64_t imported_bytes = 0;
  int64_t pinned_bytes = 0;
};

Counters counters();

// Whether a call was made with `device` current. CUDA then takes memory there.
bool HasContext(int device);

// Zeroes all but `misuses` and those of the present.
void ResetCounters();

// After `calls` more calls, one fails. If `fatal`, all later ones fail too and
// pending work is dropped, as after a fault on a real GPU.
void FailAfter(int calls, bool fatal = false);

// The same, but the process is killed.
void DieAfter(int calls);

// How memory is shared with other processes. With kWrongMemory, an import seems
// to succeed.
enum class Ipc : uint8_t { kWorks, kNoExport, kNoImport, kWrongMemory };
void SetIpc(Ipc ipc);

// Calls that failure off. Returns whether it has happened.
bool Disarm();

void LimitDeviceMemory(int64_t bytes);

// Events in the stream do not complete for this long.
void Stall(internal::CudaStream stream, absl::Duration time);

// Waits for events return at once, as if they had been left out.
void IgnoreEventWaits(bool ignore);

}  // namespace shardkit::fake_gpu

#endif  // SHARDKIT_TESTS_CUDA_FAKE_RUNTIME_H_
