// A small data-parallel trainer that survives being killed.
//
//   tools/bazel run //examples:trainer -- [--ranks=N] [--steps=N] DIRECTORY
//
// It fits a four-layer network to a fixed function, with Adam. As in ZeRO, each
// rank has all the weights but only a flat shard of the optimizer's state. A
// layer's gradients are reduced while the layer below computes its own, and
// checkpoints are written while training goes on.
//
// Run it again, and it resumes from the latest whole step in DIRECTORY. On the
// same number of ranks it ends with the same bits as if it had never stopped.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/step_directory.h"
#include "shardkit/shard/checkpoint/training_state.h"
#include "shardkit/shard/flat_layout.h"

ABSL_FLAG(int, ranks, 2, "How many processes to train on.");
ABSL_FLAG(int, steps, 300, "The step to stop at.");
ABSL_FLAG(int, save_every, 50, "How many steps lie between checkpoints.");

namespace sk = shardkit;

namespace {

using Floats = std::vector<float>;
using StateDict = std::map<std::string, sk::DistributedTensor>;

constexpr int64_t kWidths[] = {4, 37, 37, 37, 1};
constexpr int64_t kBatch = 32;  // On each rank.

float* Data(const sk::Tensor& tensor) { return tensor.Values<float>()->data(); }

// From -1 to 1.
float Uniform(std::mt19937& random) {
  return static_cast<float>(random() >> 8) / (1 << 23) - 1;
}

// y = x W + b, and then tanh unless it is the last. Each layer has flat buffers
// of its own, so that its gradients can leave as soon as they are ready.
class Layer {
 public:
  Layer(int64_t in, int64_t out, bool last) : in_(in), out_(out), last_(last) {}

  // Allocates, and adds what a checkpoint must hold to `state`.
  absl::Status Build(const sk::ProcessGroup& group, const std::string& name,
                     StateDict& state) {
    sk::FlatOptions options;
    options.tensor_alignment = 16;
    SHARDKIT_ASSIGN_OR_RETURN(
        const auto flat,
        sk::FlatLayout::Create(
            {{name + ".weight", {in_, out_}}, {name + ".bias", {out_}}},
            group.ranks(), options));
    bias_ = flat.tensors().at(name + ".bias").offset;
    for (sk::Tensor* whole : {&weights_, &gradients_}) {
      SHARDKIT_ASSIGN_OR_RETURN(
          *whole, sk::Tensor::Zeros(sk::DType::kF32, {flat.size()}));
    }
    for (sk::Tensor* shard : {&own_gradients_, &mean_, &variance_}) {
      SHARDKIT_ASSIGN_OR_RETURN(
          *shard, sk::Tensor::Zeros(sk::DType::kF32, {flat.shard_size()}));
    }
    SHARDKIT_ASSIGN_OR_RETURN(const auto weights,
                              weights_.Chunk(0, group.size()));
    SHARDKIT_ASSIGN_OR_RETURN(const auto gradients,
                              gradients_.Chunk(0, group.size()));
    own_weights_ = weights[group.rank().value()];
    reduce_ = group.PrepareReduceScatter(gradients, own_gradients_,
                                         sk::ReduceOp::kAvg);
    gather_ = group.PrepareAllGather(own_weights_, weights);

    for (const auto& [prefix, shard] :
         {std::pair("model.", own_weights_), std::pair("adam.mean.", mean_),
          std::pair("adam.variance.", variance_)}) {
      SHARDKIT_ASSIGN_OR_RETURN(
          StateDict views, flat.ViewShard(shard, group.global_rank(), prefix));
      state.merge(views);
    }
    return absl::OkStatus();
  }

  void Randomize(std::mt19937& random) {
    const float scale = std::sqrt(3.0F / static_cast<float>(in_));
    std::generate_n(Data(weights_), in_ * out_,
                    [&] { return scale * Uniform(random); });
  }

  const Floats& Forward(const Floats& x) {
    const float* const w = Data(weights_);
    x_ = x;
    y_.resize(kBatch * out_);
    for (int64_t n = 0; n < kBatch; ++n) {
      for (int64_t j = 0; j < out_; ++j) {
        float sum = w[bias_ + j];
        for (int64_t i = 0; i < in_; ++i) {
          sum += x[n * in_ + i] * w[i * out_ + j];
        }
        y_[n * out_ + j] = last_ ? sum : std::tanh(sum);
      }
    }
    return y_;
  }

  // Returns the gradient of x, and leaves that of the weights being reduced.
  Floats Backward(const Floats& dy) {
    const float* const w = Data(weights_);
    float* const dw = Data(gradients_);
    std::fill_n(dw, gradients_.num_elements(), 0.0F);
    Floats dx(x_.size());
    for (int64_t n = 0; n < kBatch; ++n) {
      for (int64_t j = 0; j < out_; ++j) {
        const float y = y_[n * out_ + j];
        const float d = dy[n * out_ + j] * (last_ ? 1 : 1 - y * y);
        dw[bias_ + j] += d;
        for (int64_t i = 0; i < in_; ++i) {
          dw[i * out_ + j] += d * x_[n * in_ + i];
          dx[n * in_ + i] += d * w[i * out_ + j];
        }
      }
    }
    reducing_ = reduce_.Start();
    return dx;
  }

  // Adam, on this rank's shard.
  absl::Status Update(int64_t step) {
    SHARDKIT_RETURN_IF_ERROR(reducing_.Wait());
    const auto rate =
        static_cast<float>(0.003 * std::sqrt(1 - std::pow(0.99, step)) /
                           (1 - std::pow(0.9, step)));
    const float* const g = Data(own_gradients_);
    float* const m = Data(mean_);
    float* const v = Data(variance_);
    float* const w = Data(own_weights_);
    for (int64_t i = 0; i < own_weights_.num_elements(); ++i) {
      m[i] = 0.9F * m[i] + 0.1F * g[i];
      v[i] = 0.99F * v[i] + 0.01F * g[i] * g[i];
      w[i] -= rate * m[i] / (std::sqrt(v[i]) + 1e-8F);
    }
    return ShareWeights();
  }

  absl::Status ShareWeights() const { return gather_.Run(); }

 private:
  int64_t in_;
  int64_t out_;
  bool last_;
  int64_t bias_ = 0;  // Its offset in the flat buffers.
  Floats x_, y_;
  sk::Tensor weights_, gradients_;
  sk::Tensor own_weights_, own_gradients_, mean_, variance_;
  sk::PreparedCall reduce_, gather_;
  sk::Work reducing_;  // Last, so that it ends before its memory goes.
};

class Trainer {
 public:
  Trainer(sk::ProcessGroup group, sk::StepDirectory steps)
      : group_(std::move(group)), steps_(std::move(steps)) {}

  absl::Status Run() {
    std::mt19937 same_on_every_rank(1);
    for (size_t i = 0; i + 1 < std::size(kWidths); ++i) {
      Layer& layer = layers_.emplace_back(kWidths[i], kWidths[i + 1],
                                          i + 2 == std::size(kWidths));
      SHARDKIT_RETURN_IF_ERROR(
          layer.Build(group_, absl::StrCat("layers.", i), state_));
      layer.Randomize(same_on_every_rank);
    }
    SeedData();
    SHARDKIT_ASSIGN_OR_RETURN(const auto latest, steps_.Latest());
    if (latest) SHARDKIT_RETURN_IF_ERROR(Resume(steps_.PathOf(*latest)));

    const int last = absl::GetFlag(FLAGS_steps);
    std::optional<sk::Work> saving;
    while (step_ < last) {
      SHARDKIT_ASSIGN_OR_RETURN(const float loss, Step());
      if (step_ % absl::GetFlag(FLAGS_save_every) != 0 && step_ < last)
        continue;
      Say(absl::StrCat("step ", step_, ": loss ", loss));
      if (saving) SHARDKIT_RETURN_IF_ERROR(saving->Wait());
      saving = StartSave();
    }
    return saving ? saving->Wait() : absl::OkStatus();
  }

 private:
  void Say(const std::string& line) const {
    if (group_.rank() == sk::GroupRank(0))
      std::cout << line << '\n' << std::flush;
  }

  void SeedData() {
    std::seed_seq seed = {step_, int64_t{group_.rank().value()}};
    data_.seed(seed);
  }

  // Returns the loss on this rank's batch.
  absl::StatusOr<float> Step() {
    ++step_;
    Floats x(kBatch * kWidths[0]);
    for (float& value : x) value = Uniform(data_);
    Floats y = x;
    for (Layer& layer : layers_) y = layer.Forward(y);
    float loss = 0;
    for (int64_t n = 0; n < kBatch; ++n) {
      const float* const in = &x[n * kWidths[0]];
      const float error = y[n] - (std::sin(3 * in[0]) + in[1] * in[2] - in[3]);
      loss += error * error / kBatch;
      y[n] = 2 * error / kBatch;
    }
    for (size_t i = layers_.size(); i-- > 0;) y = layers_[i].Backward(y);
    for (Layer& layer : layers_) SHARDKIT_RETURN_IF_ERROR(layer.Update(step_));
    return loss;
  }

  sk::Work StartSave() const {
    std::ostringstream random;
    random << data_;
    sk::SaveOptions options;
    options.values = {{"step", step_}};
    options.rank_state = random.str();
    return steps_.StartSave(step_, state_, options);
  }

  absl::Status Resume(const std::string& path) {
    SHARDKIT_RETURN_IF_ERROR(sk::LoadCheckpointInto(group_, path, state_));
    for (const Layer& layer : layers_) {
      SHARDKIT_RETURN_IF_ERROR(layer.ShareWeights());
    }
    SHARDKIT_ASSIGN_OR_RETURN(auto saved, sk::LoadTrainingState(group_, path));
    SHARDKIT_ASSIGN_OR_RETURN(step_, saved.values["step"].AsInteger());
    Say(absl::StrCat("resumed from step ", step_));
    if (!saved.rank_state.ok()) {
      Say(absl::StrCat("it was saved on ", saved.saved_ranks,
                       " ranks, so the data gets new seeds"));
      SeedData();
    } else if (!(std::istringstream(*saved.rank_state) >> data_)) {
      return absl::DataLossError("this rank's state is not a generator's");
    }
    return absl::OkStatus();
  }

  const sk::ProcessGroup group_;
  const sk::StepDirectory steps_;
  std::vector<Layer> layers_;
  StateDict state_;  // Views of the layers' shards.
  int64_t step_ = 0;
  std::mt19937 data_;  // Stands in for a data loader.
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  if (arguments.size() != 2 || *arguments[1] == '\0' ||
      absl::GetFlag(FLAGS_steps) < 1 || absl::GetFlag(FLAGS_save_every) < 1) {
    std::cerr << "usage: trainer [--ranks=N] [--steps=N] [--save_every=N] "
                 "DIRECTORY, with each N at least 1\n";
    return 2;
  }
  // `bazel run` starts a program away from where the command was typed.
  const char* const typed_in = std::getenv("BUILD_WORKING_DIRECTORY");
  const std::string directory =
      std::filesystem::path(typed_in != nullptr ? typed_in : "") / arguments[1];
  const absl::Status status = sk::RunLocalRanks(
      absl::GetFlag(FLAGS_ranks), [&](const sk::ProcessGroup& group) {
        SHARDKIT_ASSIGN_OR_RETURN(auto steps,
                                  sk::StepDirectory::Open(group, directory));
        return Trainer(group, std::move(steps)).Run();
      });
  if (!status.ok()) std::cerr << "trainer: " << status << "\n";
  return status.ok() ? 0 : 1;
}
