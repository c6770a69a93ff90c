#ifndef SHARDKIT_TESTS_SHARD_CHECKPOINT_MAPPED_STORED_H_
#define SHARDKIT_TESTS_SHARD_CHECKPOINT_MAPPED_STORED_H_

#include <filesystem>
#include <string>

#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/gather.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {

// Splits dimension `dim` of each tensor that has one over `ranks`.
inline MeshRule Along(int dim, int ranks) {
  return [=](const std::string&, const TensorType& type) {
    return type.shape.NormalizeDim(dim).ok() ? OnMesh({ranks}, {Shard(dim)})
                                             : OnMesh({ranks}, {Replicate()});
  };
}

// Writes `path` anew: a plain file, or with `ranks` that many ranks' files,
// split along `dim`.
inline Checkpoint Stored(const std::string& path, const TensorDict& tensors,
                         int ranks = 0, int dim = 0) {
  std::filesystem::remove_all(path);
  const std::string file = ranks == 0 ? path : path + ".plain";
  EXPECT_OK(WriteSafetensors(file, tensors));
  if (ranks > 0) {
    ConvertOptions options;
    options.ranks = ranks;
    options.layout = [&](const std::string& name, const TensorType& type) {
      return Along(dim, ranks)(name, type)->BuildLayout(type.shape);
    };
    EXPECT_OK(ConvertCheckpoint(Checkpoint::Open(file).value(), path, options));
  }
  return Checkpoint::Open(path).value();
}

inline void ExpectTensors(const absl::StatusOr<TensorDict>& actual,
                          const TensorDict& expected) {
  ASSERT_OK(actual);
  ASSERT_EQ(actual->size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    ASSERT_EQ(actual->count(name), 1) << name;
    EXPECT_TRUE(BitwiseEqual(actual->at(name), tensor)) << name;
  }
}

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SHARD_CHECKPOINT_MAPPED_STORED_H_
