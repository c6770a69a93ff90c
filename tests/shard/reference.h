#ifndef SHARDKIT_TESTS_SHARD_REFERENCE_H_
#define SHARDKIT_TESTS_SHARD_REFERENCE_H_

// Random moves, and what each rank should hold before and after them. The
// answers are worked out one element at a time, without Layout.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/sharding_spec.h"
#include "shardkit/tensor/tensor.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit::reference {

struct Local {
  Ints shape;
  Ints elements;  // The row-major index of each in the global tensor.
};

// A way to lay a tensor out: under exactly one of the two kinds of spec.
struct Side {
  std::optional<ShardingSpec> shards;
  std::optional<MeshShardingSpec> mesh;

  bool has_partial() const;
  std::vector<Local> LocalsOf(const Shape& shape, int rank) const;
};

// Addends are small whole numbers, so every order of reducing them is exact.
struct Case {
  std::string name;
  DType dtype;
  Shape shape;
  Side from;
  Side to;
  uint64_t seed;

  bool is_copy() const { return !from.has_partial() && !to.has_partial(); }
  std::string ToString() const;
  Move ToMove() const;

  // The global value, and a rank's contiguous local tensors under `from`.
  Tensor Whole() const;
  std::vector<Tensor> Sources(int rank) const;

  // Checks a rank's local tensors under `to`, which has no Partial.
  ::testing::AssertionResult CheckTargets(
      int rank, const std::vector<Tensor>& locals) const;
  // Where it has one: checks the rank's team, given every rank's local tensor.
  ::testing::AssertionResult CheckAddends(int rank,
                                          const std::vector<Tensor>& all) const;

  // For a copy: the bytes of a rank's target that are not in its source.
  int64_t BytesLacking(int rank) const;
};

// Draws `count` cases on some of `ranks`, named in ascending order. Tensors are
// tiny unless `large`, and then big enough to be relayed in parts.
std::vector<Case> RandomCases(uint64_t seed, int count,
                              const std::vector<int>& ranks,
                              bool large = false);

// Draws a way to lay out this shape on some of `ranks`, without Partial.
Side RandomSide(uint64_t seed, const Shape& shape,
                const std::vector<int>& ranks);

}  // namespace shardkit::reference

#endif  // SHARDKIT_TESTS_SHARD_REFERENCE_H_
