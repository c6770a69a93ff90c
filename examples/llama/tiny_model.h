#ifndef SHARDKIT_EXAMPLES_LLAMA_TINY_MODEL_H_
#define SHARDKIT_EXAMPLES_LLAMA_TINY_MODEL_H_

#include <string>

#include "absl/status/status.h"

namespace llama {

// Writes a model of random BF16 weights into an existing directory, always the
// same and as Hugging Face would. It has 9 heads, 3 KV heads and a tied head.
absl::Status WriteTinyModel(const std::string& directory);

}  // namespace llama

#endif  // SHARDKIT_EXAMPLES_LLAMA_TINY_MODEL_H_
