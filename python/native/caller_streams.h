#ifndef SHARDKIT_PYTHON_NATIVE_CALLER_STREAMS_H_
#define SHARDKIT_PYTHON_NATIVE_CALLER_STREAMS_H_

#include <pybind11/pybind11.h>

#include <memory>
#include <vector>

#include "shardkit/tensor/cuda/cuda.h"

namespace shardkit::python {

// While it lives, this thread's calls follow PyTorch's current CUDA streams.
class CallerStreams {
 public:
  // `source` returns a (device, stream) pair for each device that matters.
  // Until there is one, this class costs nothing.
  static void SetSource(const pybind11::object& source);

  CallerStreams();  // Needs the GIL.
  ~CallerStreams();

 private:
  std::vector<std::unique_ptr<CudaStreamScope>> scopes_;
};

}  // namespace shardkit::python

#endif  // SHARDKIT_PYTHON_NATIVE_CALLER_STREAMS_H_
