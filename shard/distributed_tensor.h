#ifndef SHARDKIT_SHARD_DISTRIBUTED_TENSOR_H_
#define SHARDKIT_SHARD_DISTRIBUTED_TENSOR_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/base/annotate.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/shard_metadata.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {
namespace internal {
class TensorFactory;
}  // namespace internal

// What ShardedTensor and DTensor have in common: a global tensor, of which this
// rank holds a part. Functions that take one of these accept either.
//
// It belongs to no group. Any group that includes all of its ranks can move it,
// and then every rank of that group makes the call. A process that has another
// rank in a new group gets InvalidArgument. Copies share the data, and
// constness is shallow, as for Tensor. Threads may share one.
class DistributedTensor {
 public:
  const Shape& shape() const { return layout_.shape(); }
  DType dtype() const { return properties_.dtype; }
  const TensorProperties& properties() const { return properties_; }
  const Layout& layout() const { return layout_; }

  // The rank that it was made on, and that rank's tensors, of the shapes that
  // Layout::LocalShapes lists.
  GlobalRank rank() const { return rank_; }
  const std::vector<Tensor>& local_tensors() const { return local_tensors_; }

 protected:
  DistributedTensor(TensorProperties properties, Layout layout, GlobalRank rank,
                    std::vector<Tensor> local_tensors)
      : properties_(properties),
        layout_(std::move(layout)),
        rank_(rank),
        local_tensors_(std::move(local_tensors)) {}

 private:
  friend class internal::TensorFactory;

  TensorProperties properties_;
  Layout layout_;
  GlobalRank rank_;
  std::vector<Tensor> local_tensors_;
};

namespace internal {

struct NamedTensor {
  const std::string* name;
  const DistributedTensor* tensor;
};

// Returns InvalidArgument if a tensor was `made` on one rank and is now `used`
// on another, where its pieces would be taken for that rank's.
inline absl::Status CheckSameRank(GlobalRank made, GlobalRank used) {
  if (made == used) return absl::OkStatus();
  return Invalid("it was made on rank ", made.value(),
                 ", but this process is now rank ", used.value());
}

}  // namespace internal

// An argument that takes a map from names to ShardedTensor, to DTensor, or to
// DistributedTensor for a mixture. It borrows the map.
class DistributedDictView {
 public:
  template <typename T>
  // NOLINTNEXTLINE(google-explicit-constructor)
  DistributedDictView(const std::map<std::string, T>& tensors)
      : borrowed_(&tensors), list_(&List<T>) {}

  // For Shardkit's own use. In the order of the names.
  std::vector<internal::NamedTensor> entries() const {
    return list_(borrowed_);
  }

 private:
  friend class internal::TensorFactory;

  // Listing is left until the call has begun, where a rank that runs out of
  // memory can tell the others.
  using Lister = std::vector<internal::NamedTensor> (*)(const void*);

  DistributedDictView(const void* borrowed, Lister list)
      : borrowed_(borrowed), list_(list) {}

  template <typename T>
  static std::vector<internal::NamedTensor> List(const void* borrowed) {
    const auto& tensors =
        *static_cast<const std::map<std::string, T>*>(borrowed);
    std::vector<internal::NamedTensor> entries;
    entries.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors)
      entries.push_back({&name, &tensor});
    return entries;
  }

  const void* borrowed_;
  Lister list_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_DISTRIBUTED_TENSOR_H_
