#ifndef SHARDKIT_EXAMPLES_LLAMA_CONFIG_H_
#define SHARDKIT_EXAMPLES_LLAMA_CONFIG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace llama {

// What the engine takes from a model's config.json.
struct Config {
  // Returns InvalidArgument for a model that the engine would run wrongly.
  static absl::StatusOr<Config> Read(const std::string& path);

  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t vocabulary = 0;
  float epsilon = 0;
  // How far each rotary pair of a head turns from one position to the next.
  std::vector<double> angles;
};

}  // namespace llama

#endif  // SHARDKIT_EXAMPLES_LLAMA_CONFIG_H_
