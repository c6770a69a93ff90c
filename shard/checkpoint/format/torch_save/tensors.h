#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_TENSORS_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_TENSORS_H_

// How PyTorch spells dtypes, storages and tensors in a pickle.

#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// As in "torch.nn.Linear", for a message.
std::string GlobalName(PickleRef global);

// From a global such as torch.float32. None if Shardkit has no such dtype.
std::optional<DType> TorchDType(PickleRef global);

// From a tuple or a torch.Size. None unless it has at most Shape::kMaxDims
// integers, and no negative one.
std::optional<Dims> TorchDims(PickleRef sizes);

// Returns DataLoss if the size in bytes of such a tensor would overflow.
absl::StatusOr<Shape> StoredShape(DType dtype, const Dims& sizes);

// The bytes that a tensor is a view of.
struct TorchStorage {
  absl::string_view key;
  std::optional<DType> dtype;  // None for a quantized or unknown class.
  int64_t count = 0;           // Of its elements.
  int64_t bytes = 0;           // -1 for an unknown class.
};

bool IsTorchStorage(PickleRef object);
absl::StatusOr<TorchStorage> ReadTorchStorage(PickleRef object);

struct TorchTensor {
  // If not empty, what it is, as in "a sparse tensor"; the rest is then unset.
  std::string unsupported;
  DType dtype = DType::kF32;
  Shape shape = {};
  Dims strides = {};     // In elements. Empty if it is row-major.
  int64_t position = 0;  // Of its first element in the file.
  int64_t bytes = 0;     // Of its elements, were they row-major.
};

// Returns the position in the file of a storage, once it has checked its size.
using FindStorage =
    absl::FunctionRef<absl::StatusOr<int64_t>(const TorchStorage&)>;

// Whether it is any kind of tensor, or a bare storage.
bool IsTorchTensor(PickleRef object);

// Returns DataLoss if it is malformed, or reaches beyond its storage.
absl::StatusOr<TorchTensor> ReadTorchTensor(PickleRef object, FindStorage find);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_TENSORS_H_
