#include "python/native/caller_streams.h"

#include <pybind11/stl.h>

#include <cstdint>
#include <utility>

namespace shardkit::python {
namespace {

// Never released, since Python may have gone by then.
pybind11::handle stream_source;

}  // namespace

void CallerStreams::SetSource(const pybind11::object& source) {
  stream_source = source.inc_ref();
}

CallerStreams::CallerStreams() {
  if (!stream_source) return;
  const auto streams =
      stream_source().cast<std::vector<std::pair<int, uintptr_t>>>();
  scopes_.reserve(streams.size());
  for (const auto& [device, stream] : streams) {
    scopes_.push_back(std::make_unique<CudaStreamScope>(
        // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives a number.
        Device::Cuda(device), reinterpret_cast<void*>(stream)));
  }
}

CallerStreams::~CallerStreams() {
  while (!scopes_.empty()) scopes_.pop_back();
}

}  // namespace shardkit::python
