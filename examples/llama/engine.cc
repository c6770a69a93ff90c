#include "shardkit/examples/llama/engine.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"

namespace llama {
namespace {

float Dot(const float* a, const float* b, int64_t size) {
  return std::transform_reduce(a, a + size, b, 0.0F);
}

int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// As mapping.json pads it.
int64_t PaddedVocabulary(const Config& config) {
  return CeilDivide(config.vocabulary, 64) * 64;
}

absl::Status CheckShapes(const shardkit::DTensorDict& weights,
                         const std::string& prefix,
                         const std::map<std::string, shardkit::Dims>& shapes) {
  for (const auto& [name, shape] : shapes) {
    const auto found = weights.find(prefix + name);
    if (found != weights.end() && found->second.shape().dims() == shape &&
        found->second.dtype() == shardkit::DType::kF32) {
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "config.json calls for a weight ", prefix, name, " of F32[",
        absl::StrJoin(shape, ", "), "], which the model does not give"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Engine> Engine::Create(const shardkit::ProcessGroup& group,
                                      const Config& config,
                                      const shardkit::DTensorDict& weights,
                                      shardkit::AttentionSplit::Heads heads) {
  const int64_t hidden = config.hidden;
  const int64_t rows = PaddedVocabulary(config);
  SHARDKIT_RETURN_IF_ERROR(CheckShapes(weights, "",
                                       {{"embed", {rows, hidden}},
                                        {"head", {rows, hidden}},
                                        {"norm", {hidden}}}));
  const int64_t fused = (config.heads + 2 * config.kv_heads) * config.head_size;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    SHARDKIT_RETURN_IF_ERROR(
        CheckShapes(weights, absl::StrCat("block.", layer, "."),
                    {{"attention_norm", {hidden}},
                     {"qkv", {fused, hidden}},
                     {"out", {hidden, config.heads * config.head_size}},
                     {"mlp_norm", {hidden}},
                     {"gate_up", {2 * config.intermediate, hidden}},
                     {"down", {hidden, config.intermediate}}}));
  }
  return Engine(group, config, weights, heads);
}

const float* Engine::DataOf(const std::string& weight) const {
  return weights_.at(weight).local().Values<float>()->data();
}

Engine::Floats Engine::Multiply(const std::string& weight,
                                const Floats& x) const {
  const float* const matrix = DataOf(weight);
  Floats y(weights_.at(weight).local().shape()[0]);
  for (size_t row = 0; row < y.size(); ++row)
    y[row] = Dot(matrix + row * x.size(), x.data(), x.size());
  return y;
}

Engine::Floats Engine::Normalize(const std::string& weight, Floats x) const {
  const float* const gains = DataOf(weight);
  const float square = Dot(x.data(), x.data(), x.size()) / x.size();
  const float scale = 1 / std::sqrt(square + config_.epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= scale * gains[i];
  return x;
}

Engine::Floats Engine::Attend(Floats qkv, std::vector<Floats>& past) const {
  const int64_t size = config_.head_size;
  for (int64_t i = 0; i < (heads_.heads + heads_.kv_heads) * size; i += 2) {
    const double angle = past.size() * config_.angles[i % size / 2];
    const double a = qkv[i];
    const double b = qkv[i + 1];
    qkv[i] = static_cast<float>(a * std::cos(angle) - b * std::sin(angle));
    qkv[i + 1] = static_cast<float>(a * std::sin(angle) + b * std::cos(angle));
  }
  past.push_back(std::move(qkv));

  Floats mixed(heads_.heads * size);
  for (int64_t head = 0; head < heads_.heads; ++head) {
    const float* const query = &past.back()[head * size];
    const int64_t key =
        (heads_.heads + head / (heads_.heads / heads_.kv_heads)) * size;
    const int64_t value = key + heads_.kv_heads * size;
    Floats scores(past.size());
    for (size_t t = 0; t < past.size(); ++t)
      scores[t] = Dot(query, &past[t][key], size) / std::sqrt(1.0F * size);
    const float top = *std::max_element(scores.begin(), scores.end());
    for (float& score : scores) score = std::exp(score - top);
    const float sum = std::accumulate(scores.begin(), scores.end(), 0.0F);
    for (size_t t = 0; t < past.size(); ++t) {
      for (int64_t i = 0; i < size; ++i)
        mixed[head * size + i] += scores[t] / sum * past[t][value + i];
    }
  }
  return mixed;
}

absl::Status Engine::AddSum(Floats part, Floats& x) const {
  SHARDKIT_ASSIGN_OR_RETURN(const auto view, shardkit::TensorView::Of(part));
  SHARDKIT_RETURN_IF_ERROR(group_.AllReduce(view));
  for (size_t i = 0; i < x.size(); ++i) x[i] += part[i];
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Engine::Next(int64_t token) {
  if (token < 0 || token >= config_.vocabulary) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the token ", token, " is not from 0 to ", config_.vocabulary - 1));
  }
  // This rank has up to `share` rows of the vocabulary, from `first` on.
  const int64_t rows = PaddedVocabulary(config_);
  const int64_t share = CeilDivide(rows, group_.size());
  const int64_t first = std::min(share * group_.rank().value(), rows);
  Floats embedding(config_.hidden);
  if (token >= first && token < first + share) {
    std::copy_n(DataOf("embed") + (token - first) * config_.hidden,
                config_.hidden, embedding.begin());
  }
  Floats x(config_.hidden);
  SHARDKIT_RETURN_IF_ERROR(AddSum(std::move(embedding), x));

  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    const std::string block = absl::StrCat("block.", layer, ".");
    const Floats mixed =
        Attend(Multiply(block + "qkv", Normalize(block + "attention_norm", x)),
               past_[layer]);
    SHARDKIT_RETURN_IF_ERROR(AddSum(Multiply(block + "out", mixed), x));

    Floats y = Multiply(block + "gate_up", Normalize(block + "mlp_norm", x));
    const size_t half = y.size() / 2;
    for (size_t i = 0; i < half; ++i)
      y[i] *= y[half + i] / (1 + std::exp(-y[i]));
    y.resize(half);
    SHARDKIT_RETURN_IF_ERROR(AddSum(Multiply(block + "down", y), x));
  }

  const Floats own = Multiply("head", Normalize("norm", x));
  Floats spread(rows);
  std::copy(own.begin(), own.end(), spread.begin() + first);
  Floats logits(config_.vocabulary);  // Without the padding.
  SHARDKIT_RETURN_IF_ERROR(AddSum(std::move(spread), logits));
  return std::max_element(logits.begin(), logits.end()) - logits.begin();
}

}  // namespace llama
