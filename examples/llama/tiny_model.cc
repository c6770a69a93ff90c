#include "shardkit/examples/llama/tiny_model.h"

#include <cstdint>
#include <cstring>
#include <fstream>
#include <map>
#include <random>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/safetensors.h"

namespace llama {
namespace {

constexpr char kTinyConfig[] = R"({
  "architectures": ["LlamaForCausalLM"],
  "model_type": "llama",
  "num_hidden_layers": 2,
  "hidden_size": 72,
  "intermediate_size": 50,
  "num_attention_heads": 9,
  "num_key_value_heads": 3,
  "vocab_size": 100,
  "tie_word_embeddings": true,
  "torch_dtype": "bfloat16"
}
)";

std::map<std::string, shardkit::Dims> TinyShapes() {
  std::map<std::string, shardkit::Dims> shapes = {
      {"model.embed_tokens", {100, 72}}, {"model.norm", {72}}};
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    shapes[layer + "input_layernorm"] = {72};
    shapes[layer + "self_attn.q_proj"] = {72, 72};
    shapes[layer + "self_attn.k_proj"] = {24, 72};
    shapes[layer + "self_attn.v_proj"] = {24, 72};
    shapes[layer + "self_attn.o_proj"] = {72, 72};
    shapes[layer + "post_attention_layernorm"] = {72};
    shapes[layer + "mlp.gate_proj"] = {50, 72};
    shapes[layer + "mlp.up_proj"] = {50, 72};
    shapes[layer + "mlp.down_proj"] = {72, 50};
  }
  return shapes;
}

}  // namespace

absl::Status WriteTinyModel(const std::string& directory) {
  if (!(std::ofstream(directory + "/config.json") << kTinyConfig << std::flush))
    return absl::UnavailableError("cannot write in " + directory);
  std::mt19937 random(1);
  shardkit::TensorDict tensors;
  for (const auto& [name, shape] : TinyShapes()) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const auto tensor,
        shardkit::Tensor::Empty(shardkit::DType::kBF16, shape));
    for (int64_t i = 0; i < tensor.num_elements(); ++i) {
      // Either sign, and a magnitude from 0.25 to 1.
      const auto bits = static_cast<uint16_t>(0x3E80 + (random() & 0x80FF));
      std::memcpy(tensor.data() + i * sizeof(bits), &bits, sizeof(bits));
    }
    tensors[name + ".weight"] = tensor;
  }
  return shardkit::WriteSafetensors(directory + "/model.safetensors", tensors,
                                    {{"format", "pt"}});
}

}  // namespace llama
