#ifndef SHARDKIT_TESTS_TRAINING_MODELS_H_
#define SHARDKIT_TESTS_TRAINING_MODELS_H_

#include <cstdint>
#include <string>

#include "shardkit/shard/distribute.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {

// A small model whose values differ with `version`.
inline TensorDict ModelAt(int64_t version) {
  return {{"copies", Iota({4}, 1000 * version)},
          {"empty", Iota({0, 2})},
          {"rows", Iota({5, 2}, 1000 * version + 100)}};
}

// That model on all the ranks of a group.
inline DTensorDict SpreadModel(const ProcessGroup& group, int64_t version) {
  const auto rule = [&](const std::string& name, const TensorType&) {
    return OnMesh({group.size()},
                  {name == "rows" ? MeshPlacement(Shard(0))
                                  : MeshPlacement(Replicate())});
  };
  return DistributeTensors(group, ModelAt(version), rule).value();
}

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_TRAINING_MODELS_H_
