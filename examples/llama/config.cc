#include "shardkit/examples/llama/config.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <fstream>
#include <stdexcept>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace llama {
namespace {

using Json = nlohmann::json;

bool Has(const Json& json, const std::string& key) {
  return json.contains(key) && !json.at(key).is_null();
}

int64_t SizeAt(const Json& json, const std::string& key) {
  const auto size = json.at(key).get<int64_t>();
  if (size < 1 || size > 1 << 24)
    throw std::runtime_error(key + " is not from 1 to 2^24");
  return size;
}

// Llama 3 slows the pairs that turn only a few times in its first context.
double Llama3Angle(double angle, const Json& rope) {
  const double factor = rope.at("factor");
  const double low = rope.at("low_freq_factor");
  const double high = rope.at("high_freq_factor");
  const double context = rope.at("original_max_position_embeddings");
  const double turns = context * angle / (2 * M_PI);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return angle * (kept + (1 - kept) / factor);
}

std::vector<double> RotaryAngles(const Json& json, int64_t head_size) {
  Json rope = Json::object();
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (Has(json, key)) rope = json.at(key);
  }
  const std::string type =
      rope.value("rope_type", rope.value("type", "default"));
  if (type != "default" && type != "llama3")
    throw std::runtime_error("the rope_type is neither default nor llama3");
  const double theta = rope.value("rope_theta", json.value("rope_theta", 1e4));
  std::vector<double> angles;
  for (int64_t i = 0; i + 1 < head_size; i += 2) {
    const double angle = std::pow(theta, -static_cast<double>(i) / head_size);
    angles.push_back(type == "llama3" ? Llama3Angle(angle, rope) : angle);
  }
  return angles;
}

Config ConfigOf(const Json& json) {
  if (json.value("model_type", "") != "llama" ||
      json.value("hidden_act", "silu") != "silu" ||
      json.value("attention_bias", false) || json.value("mlp_bias", false)) {
    throw std::runtime_error(
        "expected the model_type llama, with SiLU and without biases");
  }
  Config config;
  config.layers = SizeAt(json, "num_hidden_layers");
  config.hidden = SizeAt(json, "hidden_size");
  config.intermediate = SizeAt(json, "intermediate_size");
  config.heads = SizeAt(json, "num_attention_heads");
  config.kv_heads = Has(json, "num_key_value_heads")
                        ? SizeAt(json, "num_key_value_heads")
                        : config.heads;
  config.head_size = Has(json, "head_dim") ? SizeAt(json, "head_dim")
                                           : config.hidden / config.heads;
  config.vocabulary = SizeAt(json, "vocab_size");
  config.epsilon = json.value("rms_norm_eps", 1e-6F);
  config.angles = RotaryAngles(json, config.head_size);
  return config;
}

}  // namespace

absl::StatusOr<Config> Config::Read(const std::string& path) {
  std::ifstream file(path);
  if (!file) return absl::NotFoundError("cannot read " + path);
  try {
    return ConfigOf(Json::parse(file));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", error.what()));
  }
}

}  // namespace llama
