#ifndef SHARDKIT_TENSOR_CUDA_STREAM_MARKS_H_
#define SHARDKIT_TENSOR_CUDA_STREAM_MARKS_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/tensor/cuda/stream_pool.h"

namespace shardkit::internal {

// Where the caller's streams stood when it started a call that runs later,
// perhaps on another thread. That call waits for the work up to there, and for
// none that is queued afterwards.
class StreamMarks {
 public:
  // Marks the present end of this thread's stream on `device`.
  absl::Status Add(int device);

  // Blocks until every mark is reached, or `keep_waiting` returns an error.
  absl::Status Await(absl::FunctionRef<absl::Status()> keep_waiting) const;

  // Runs `call` with idle streams standing in for the caller's.
  absl::Status WithIdleStreams(absl::FunctionRef<absl::Status()> call,
                               size_t first_mark = 0) const;

 private:
  struct Mark {
    PooledStream::Lease idle_stream;  // It owns the event.
    CudaRuntime::Event event;
  };

  std::vector<Mark> marks_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_STREAM_MARKS_H_
