// A tensor-parallel engine that takes live weights from sync_trainer.py, into
// fused BF16 buffers. Either may start first.
//
//   tools/bazel run //examples:sync_engine --
//       --address=localhost:29600 --versions=3 --out=engine.safetensors [MODEL]
//
// It reads only the names and shapes in MODEL, which is any checkpoint. Without
// one it has the trainer's tiny model. Under a launcher it is one rank of the
// engine, and otherwise it starts them all.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/collectives/rendezvous/job_environment.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/plan.h"
#include "shardkit/shard/sync/subscriber.h"

ABSL_FLAG(std::string, address, "localhost:29600", "The trainer's HOST:PORT.");
ABSL_FLAG(int64_t, versions, 3, "Leave once this version has arrived.");
ABSL_FLAG(std::string, out, "", "Where to write it, as one safetensors file.");
ABSL_FLAG(int, ranks, 2, "How many ranks to start, without a launcher.");

namespace sk = shardkit;

namespace {

using Types = std::map<std::string, sk::TensorType>;

constexpr sk::DType kServed = sk::DType::kBF16;

Types TinyModel() {
  Types types;
  const auto add = [&](const std::string& name, const sk::Dims& shape) {
    types[absl::StrCat("model.", name, ".weight")] = {
        kServed, *sk::Shape::Create(shape)};
  };
  add("embed_tokens", {50, 16});
  add("norm", {16});
  for (const std::string layer : {"layers.0.", "layers.1."}) {
    add(layer + "input_layernorm", {16});
    add(layer + "self_attn.q_proj", {16, 16});
    add(layer + "self_attn.k_proj", {8, 16});
    add(layer + "self_attn.v_proj", {8, 16});
    add(layer + "self_attn.o_proj", {16, 16});
    add(layer + "mlp.gate_proj", {44, 16});
    add(layer + "mlp.up_proj", {44, 16});
    add(layer + "mlp.down_proj", {16, 44});
  }
  return types;
}

// The model's own names and shapes, in the dtypes that are served.
absl::StatusOr<Types> TypesOf(const std::string& model) {
  if (model.empty()) return TinyModel();
  SHARDKIT_ASSIGN_OR_RETURN(const auto stored, sk::Checkpoint::Open(model));
  SHARDKIT_ASSIGN_OR_RETURN(const auto cast,
                            stored.Mapped(sk::Mapping().WithDType(kServed)));
  return cast.tensors();
}

// Fuses q, k and v, and gate and up, wherever the model has a whole set.
absl::StatusOr<sk::Mapping> FusingOf(const Types& types) {
  const std::map<std::string, std::vector<std::string>> fused = {
      {"qkv_proj", {"q_proj", "k_proj", "v_proj"}},
      {"gate_up_proj", {"gate_proj", "up_proj"}}};
  const auto literal = [](const std::string& name) {
    return absl::StrReplaceAll(name, {{"{", "{{"}, {"}", "}}"}});
  };
  std::vector<sk::Mapping::Rule> rules;
  for (const auto& [name, type] : types) {
    for (const auto& [whole, parts] : fused) {
      const size_t at = name.rfind(parts.front() + ".");
      if (at == std::string::npos) continue;
      const auto named = [&, &name = name,
                          &parts = parts](const std::string& part) {
        return std::string(name).replace(at, parts.front().size(), part);
      };
      Types found;
      std::vector<std::string> from;
      for (const std::string& part : parts) {
        from.push_back(literal(named(part)));
        if (const auto entry = types.find(named(part)); entry != types.end())
          found.insert(*entry);
      }
      const auto rule =
          sk::Mapping::Rule(from, {literal(named(whole))}).Concat(0);
      SHARDKIT_ASSIGN_OR_RETURN(const auto alone, sk::Mapping::Create({rule}));
      if (types.count(named(whole)) == 0 && alone.Resolve(found).ok())
        rules.push_back(rule);
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(const auto mapping, sk::Mapping::Create(rules));
  return mapping.WithDType(kServed);
}

sk::MeshPlacement PlacementOf(const std::string& name, const sk::Shape& shape) {
  if (shape.ndim() < 2) return sk::Replicate();
  const bool by_columns =
      absl::StrContains(name, "o_proj") || absl::StrContains(name, "down_proj");
  return sk::Shard(by_columns ? 1 : 0);
}

absl::StatusOr<sk::DTensorDict> AllocateBuffers(
    const sk::ProcessGroup& group, const sk::Mapping::Resolution& made) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto mesh, sk::Mesh::Create({group.size()}));
  sk::DTensorDict buffers;
  for (const auto& [name, result] : made.results) {
    const auto& [dtype, shape] = result.type;
    SHARDKIT_ASSIGN_OR_RETURN(auto spec, sk::MeshShardingSpec::Create(
                                             mesh, {PlacementOf(name, shape)}));
    SHARDKIT_ASSIGN_OR_RETURN(spec, result.WithSections(spec));
    SHARDKIT_ASSIGN_OR_RETURN(const sk::Shape own,
                              spec.LocalShape(shape, group.global_rank()));
    SHARDKIT_ASSIGN_OR_RETURN(const auto local, sk::Tensor::Empty(dtype, own));
    SHARDKIT_ASSIGN_OR_RETURN(
        const auto buffer, sk::DTensor::FromLocal(group, local, spec, shape));
    buffers.emplace(name, buffer);
  }
  return buffers;
}

// Runs the mapping backwards, onto rank 0.
absl::Status WriteUnfused(const sk::ProcessGroup& group,
                          const sk::DTensorDict& buffers,
                          const sk::Mapping& mapping, const Types& types,
                          const std::string& path) {
  const bool writes = group.rank() == sk::GroupRank(0);
  sk::Plan::PlacedDict from;
  sk::Plan::PlacedDict to;
  std::vector<sk::Tensor> locals;
  std::vector<sk::Tensor> wholes;
  sk::TensorDict file;
  for (const auto& [name, buffer] : buffers) {
    from.insert({name, {buffer.dtype(), buffer.layout()}});
    locals.push_back(buffer.local());
  }
  for (const auto& [name, type] : types) {
    to.insert(
        {name, {type.dtype, sk::Layout::Whole(type.shape, sk::GlobalRank(0))}});
    if (!writes) continue;
    SHARDKIT_ASSIGN_OR_RETURN(file[name],
                              sk::Tensor::Empty(type.dtype, type.shape));
    wholes.push_back(file[name]);
  }
  SHARDKIT_ASSIGN_OR_RETURN(const auto plan,
                            sk::Plan::CreateReversed(group, mapping, from, to));
  SHARDKIT_RETURN_IF_ERROR(plan.Run(locals, wholes));
  return writes ? sk::WriteSafetensors(path, file) : absl::OkStatus();
}

absl::Status Serve(const sk::ProcessGroup& group, const std::string& model,
                   const std::string& out) {
  SHARDKIT_ASSIGN_OR_RETURN(const Types types, TypesOf(model));
  SHARDKIT_ASSIGN_OR_RETURN(const sk::Mapping mapping, FusingOf(types));
  SHARDKIT_ASSIGN_OR_RETURN(const auto made, mapping.Resolve(types));
  SHARDKIT_ASSIGN_OR_RETURN(const auto buffers, AllocateBuffers(group, made));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto subscriber,
      sk::Subscriber::Create(group, absl::GetFlag(FLAGS_address), buffers,
                             mapping));

  while (subscriber.version().value_or(0) < absl::GetFlag(FLAGS_versions)) {
    const absl::StatusOr<bool> received = subscriber.Receive(absl::Seconds(10));
    // After DataLoss there is nothing to serve until the trainer is back.
    if (!absl::IsDataLoss(received.status()))
      SHARDKIT_RETURN_IF_ERROR(received.status());
    if (group.rank() != sk::GroupRank(0)) continue;
    if (received.value_or(false)) {
      std::cout << "engine: has version " << subscriber.version().value_or(0)
                << '\n'
                << std::flush;
    } else {
      std::cerr << "engine: waiting for the trainer. "
                << subscriber.last_obstacle().message() << '\n';
    }
  }
  return out.empty() ? absl::OkStatus()
                     : WriteUnfused(group, buffers, mapping, types, out);
}

absl::Status OnEachRank(const std::string& model, const std::string& out) {
  const auto serve = [&](const sk::ProcessGroup& group) {
    return Serve(group, model, out);
  };
  SHARDKIT_ASSIGN_OR_RETURN(const auto job, sk::ReadJobEnvironment());
  if (!job) return sk::RunLocalRanks(absl::GetFlag(FLAGS_ranks), serve);
  SHARDKIT_ASSIGN_OR_RETURN(const auto group,
                            sk::ProcessGroup::FromEnvironment());
  return serve(group);
}

// `bazel run` starts a program elsewhere than where it was typed.
std::string AsTyped(const std::string& path) {
  const char* const typed_in = std::getenv("BUILD_WORKING_DIRECTORY");
  if (path.empty() || typed_in == nullptr) return path;
  return std::filesystem::path(typed_in) / path;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  if (arguments.size() > 2 || absl::GetFlag(FLAGS_versions) < 1) {
    std::cerr << "usage: sync_engine [--address=HOST:PORT] [--versions=N] "
                 "[--out=FILE] [--ranks=N] [MODEL]\n";
    return 2;
  }
  const absl::Status status =
      OnEachRank(AsTyped(arguments.size() == 2 ? arguments[1] : ""),
                 AsTyped(absl::GetFlag(FLAGS_out)));
  if (!status.ok()) std::cerr << "sync_engine: " << status << "\n";
  return status.ok() ? 0 : 1;
}
