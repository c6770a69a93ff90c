#include "shardkit/tensor/cuda/stream_marks.h"

#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/cuda.h"

namespace shardkit::internal {

absl::Status StreamMarks::Add(int device) {
  SHARDKIT_ASSIGN_OR_RETURN(auto own, PooledStream::Take(device));
  SHARDKIT_ASSIGN_OR_RETURN(const CudaRuntime::Event event,
                            own->Record(CallerStream(device)));
  marks_.push_back({std::move(own), event});
  return absl::OkStatus();
}

absl::Status StreamMarks::Await(
    absl::FunctionRef<absl::Status()> keep_waiting) const {
  for (const auto& [stream, event] : marks_) {
    SHARDKIT_RETURN_IF_ERROR(
        Annotate(stream->Await(event, keep_waiting),
                 "waiting for the caller's stream on cuda:", stream->device()));
  }
  return absl::OkStatus();
}

absl::Status StreamMarks::WithIdleStreams(
    absl::FunctionRef<absl::Status()> call, size_t first_mark) const {
  if (first_mark == marks_.size()) return call();
  const PooledStream& idle = *marks_[first_mark].idle_stream;
  const CudaStreamScope scope(Device::Cuda(idle.device()), idle.handle());
  return WithIdleStreams(call, first_mark + 1);
}

}  // namespace shardkit::internal
