#ifndef SHARDKIT_COLLECTIVES_OPERATION_ARGUMENT_LIST_H_
#define SHARDKIT_COLLECTIVES_OPERATION_ARGUMENT_LIST_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// An exact record of one rank's arguments to a call, by which it recognises the
// same call again. It has each tensor's address and form, but not its contents.
class ArgumentList {
 public:
  void Clear() { words_.clear(); }

  void Add(int64_t number) { words_.push_back(number); }

  void Add(const StridedArray& tensor) {
    const Device device = tensor.device();
    const int place = device.is_cpu() ? 0 : (device.is_cuda() ? 1 : 2);
    Add(reinterpret_cast<intptr_t>(tensor.data()));
    Add(static_cast<int64_t>(tensor.dtype()) << 16 | tensor.ndim() << 8 |
        place);
    for (int dim = 0; dim < tensor.ndim(); ++dim) {
      Add(tensor.shape()[dim]);
      Add(tensor.strides()[dim]);
    }
  }

  template <typename Views>
  void AddAll(const Views& tensors) {
    Add(static_cast<int64_t>(tensors.size()));
    for (const StridedArray& tensor : tensors) Add(tensor);
  }

  size_t size() const { return words_.size(); }

  friend bool operator==(const ArgumentList& a, const ArgumentList& b) {
    return a.words_ == b.words_;
  }

 private:
  std::vector<int64_t> words_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPERATION_ARGUMENT_LIST_H_
