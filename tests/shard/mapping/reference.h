#ifndef SHARDKIT_TESTS_SHARD_MAPPING_REFERENCE_H_
#define SHARDKIT_TESTS_SHARD_MAPPING_REFERENCE_H_

// Random mappings, and what they make. The answers are worked out on whole
// tensors, one element at a time, without any of shard/mapping/.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::reference {

// All tensors are contiguous, have elements of whole bytes, and hold no NaN.
struct MappingCase {
  std::string json;  // For Mapping::FromJson.
  TensorDict sources;
  TensorDict results;
  // What the results give backwards: the sources that were not dropped, less
  // any bits that casts have lost.
  TensorDict restored;
  std::vector<std::string> dropped;  // In order.
  // The results that are a further copy of another. Backwards they may be left
  // out.
  std::vector<std::string> copies;
};

// Draws `rules` rules, of every kind of step, and sources for them. Tensors are
// tiny unless `large`, and then have up to about 100,000 elements.
MappingCase RandomMapping(uint64_t seed, int rules, bool large = false);

std::map<std::string, TensorType> TypesOf(const TensorDict& tensors);

}  // namespace shardkit::reference

#endif  // SHARDKIT_TESTS_SHARD_MAPPING_REFERENCE_H_
