// Saves, loads and merges --model, beside a plain copy of the same bytes that
// syncs as much. Every output replaces the previous one, and reads come from
// the page cache. --llama is loaded through a mapping into an engine's buffers.
// `compare`, in this folder, adds PyTorch.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/benchmarks/support/rank_benchmark.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/compare.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/tensor/copy.h"

ABSL_FLAG(std::string, model, "", "The checkpoint to work on.");
ABSL_FLAG(std::string, scratch, "", "A directory with room for five copies.");
ABSL_FLAG(std::string, llama, "", "A safetensors file of the Llama family.");

namespace shardkit::benchmarks {
namespace {

using internal::Descriptor;
using internal::InputFile;

constexpr int64_t kCopyBytes = 1 << 20;

std::string Scratch(const std::string& name) {
  return absl::GetFlag(FLAGS_scratch) + "/" + name;
}

absl::Status Check(bool succeeded) {
  return succeeded ? absl::OkStatus()
                   : absl::ErrnoToStatus(errno, "the plain copy");
}

absl::Status CheckIsModel(const std::string& path) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto model,
                            Checkpoint::Open(absl::GetFlag(FLAGS_model)));
  SHARDKIT_ASSIGN_OR_RETURN(const auto ours, Checkpoint::Open(path));
  SHARDKIT_ASSIGN_OR_RETURN(const auto differences,
                            CompareCheckpoints(model, ours));
  return differences.empty() ? absl::OkStatus()
                             : absl::DataLossError(differences[0].ToString());
}

constexpr int kReplicated = 64;  // A dimension that no tensor has.

absl::StatusOr<DTensorDict> Load(const ProcessGroup& group,
                                 const std::string& path, int dim) {
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({group.size()}));
  return LoadDTensors(group, path,
                      [&](const std::string&, const TensorType& type) {
                        if (type.shape.ndim() == 0 || dim == kReplicated)
                          return MeshShardingSpec::Create(mesh, {Replicate()});
                        return MeshShardingSpec::Create(mesh, {Shard(dim)});
                      });
}

// Lets `write` fill a new file, and syncs it and its directory.
absl::Status WritePlainly(const std::string& name,
                          absl::FunctionRef<absl::Status(int)> write) {
  unlink(Scratch(name).c_str());
  const Descriptor file(open(Scratch(name).c_str(), O_WRONLY | O_CREAT, 0666));
  SHARDKIT_RETURN_IF_ERROR(Check(file.get() >= 0));
  SHARDKIT_RETURN_IF_ERROR(write(file.get()));
  const Descriptor directory(open(Scratch(".").c_str(), O_RDONLY));
  return Check(fsync(file.get()) == 0 && fsync(directory.get()) == 0);
}

std::string PlainName(int rank) { return absl::StrCat("plain", rank); }

absl::Status SavePlainly(const ProcessGroup& group, const DTensorDict& model) {
  return WritePlainly(PlainName(group.rank().value()), [&](int fd) {
    for (const auto& [name, tensor] : model) {
      const Tensor& local = tensor.local();
      SHARDKIT_RETURN_IF_ERROR(Check(
          write(fd, local.data(), local.num_bytes()) == local.num_bytes()));
    }
    return absl::OkStatus();
  });
}

absl::Status LoadPlainly(const ProcessGroup& group) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto file,
      InputFile::Open(Scratch(PlainName(group.rank().value()))));
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor out,
                            Tensor::Empty(DType::kU8, {file.size()}));
  return file.Read(0, file.size(), out.data());
}

absl::Status MergePlainly(int ranks) {
  return WritePlainly("plain", [&](int fd) -> absl::Status {
    std::vector<std::byte> buffer(kCopyBytes);
    for (int rank = 0; rank < ranks; ++rank) {
      SHARDKIT_ASSIGN_OR_RETURN(const auto file,
                                InputFile::Open(Scratch(PlainName(rank))));
      for (int64_t at = 0; at < file.size(); at += kCopyBytes) {
        const int64_t count = std::min(kCopyBytes, file.size() - at);
        SHARDKIT_RETURN_IF_ERROR(file.Read(at, count, buffer.data()));
        SHARDKIT_RETURN_IF_ERROR(
            Check(write(fd, buffer.data(), count) == count));
      }
    }
    return absl::OkStatus();
  });
}

absl::Status Save(const ProcessGroup& group, const DTensorDict& model,
                  bool check) {
  SHARDKIT_RETURN_IF_ERROR(SaveCheckpoint(group, Scratch("saved"), model));
  return check ? CheckIsModel(Scratch("saved")) : absl::OkStatus();
}

absl::Status Reload(const ProcessGroup& group, int dim, bool check) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto model,
                            Load(group, Scratch("saved"), dim));
  if (!check) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(SaveCheckpoint(group, Scratch("check"), model));
  return CheckIsModel(Scratch("check"));
}

absl::Status Merge(bool check) {
  const std::string out = Scratch("merged.safetensors");
  SHARDKIT_ASSIGN_OR_RETURN(const auto input,
                            Checkpoint::Open(Scratch("saved")));
  SHARDKIT_RETURN_IF_ERROR(ConvertCheckpoint(input, out, {/*replace=*/true}));
  return check ? CheckIsModel(out) : absl::OkStatus();
}

// `step` starts with the model split by rows, in memory and saved both ways.
template <typename Step>
void Add(const std::string& name, Step step) {
  Register({name, 2, 1, 0,
            [=](const ProcessGroup& group) -> absl::StatusOr<Job> {
              SHARDKIT_ASSIGN_OR_RETURN(
                  const auto model, Load(group, absl::GetFlag(FLAGS_model), 0));
              SHARDKIT_RETURN_IF_ERROR(Save(group, model, false));
              SHARDKIT_RETURN_IF_ERROR(SavePlainly(group, model));
              return Job{[=](bool check) { return step(group, model, check); }};
            },
            TransportChoice::kAuto});
}

// As a tensor-parallel engine has it: q, k and v fused, and gate and up.
absl::StatusOr<Job> LoadFused(const ProcessGroup& group, DType dtype) {
  using Rule = Mapping::Rule;
  const std::string path = absl::GetFlag(FLAGS_llama);
  SHARDKIT_ASSIGN_OR_RETURN(
      const Mapping mapping,
      Mapping::Create({Rule({"{p*}.q_proj.weight", "{p*}.k_proj.weight",
                             "{p*}.v_proj.weight"},
                            {"{p*}.qkv"})
                           .Concat(0),
                       Rule({"{p*}.gate_proj.weight", "{p*}.up_proj.weight"},
                            {"{p*}.gate_up"})
                           .Concat(0)}));
  LoadOptions options;
  options.mapping = mapping.WithDType(dtype);
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({group.size()}));
  const auto rule = [&](const std::string& name, const TensorType& type) {
    if (type.shape.ndim() < 2)
      return MeshShardingSpec::Create(mesh, {Replicate()});
    const bool by_columns = absl::StrContains(name, "o_proj") ||
                            absl::StrContains(name, "down_proj");
    return MeshShardingSpec::Create(mesh, {Shard(by_columns ? 1 : 0)});
  };
  SHARDKIT_ASSIGN_OR_RETURN(const DTensorDict buffers,
                            LoadDTensors(group, path, rule, options));
  int64_t own_bytes = 0;
  for (const auto& [name, tensor] : buffers)
    own_bytes += tensor.local().num_bytes();
  const auto run = [=](bool check) -> absl::Status {
    if (!check) return LoadTensorsInto(group, path, buffers, options);
    // A read with no group must give each rank the same.
    SHARDKIT_ASSIGN_OR_RETURN(const auto stored, Checkpoint::Open(path));
    SHARDKIT_ASSIGN_OR_RETURN(const auto mapped,
                              stored.Mapped(*options.mapping));
    for (const auto& [name, tensor] : buffers) {
      if (!absl::StrContains(name, ".0.")) continue;
      SHARDKIT_ASSIGN_OR_RETURN(
          const auto alone,
          mapped.ReadLocal(name, tensor.layout(), group.global_rank()));
      if (!BitwiseEqual(alone.front(), tensor.local()))
        return absl::DataLossError(name + " differs");
    }
    return absl::OkStatus();
  };
  return Job{run, own_bytes};
}

// Each rank reads an equal share of the file into memory that it already has.
absl::StatusOr<Job> ReadLlamaPlainly(const ProcessGroup& group) {
  const std::string path = absl::GetFlag(FLAGS_llama);
  SHARDKIT_ASSIGN_OR_RETURN(const auto whole, InputFile::Open(path));
  const int64_t share = whole.size() / group.size();
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor out,
                            Tensor::Empty(DType::kU8, {share}));
  return Job{[=](bool) -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
    return file.Read(share * group.rank().value(), share, out.data());
  }};
}

// With no mapping and no group, for the memory that it takes.
absl::StatusOr<Job> ReadLlama(const ProcessGroup&) {
  const std::string path = absl::GetFlag(FLAGS_llama);
  SHARDKIT_ASSIGN_OR_RETURN(const auto stored, Checkpoint::Open(path));
  SHARDKIT_ASSIGN_OR_RETURN(const TensorDict tensors, stored.ReadAll());
  int64_t own_bytes = 0;
  for (const auto& [name, tensor] : tensors) own_bytes += tensor.num_bytes();
  return Job{[=](bool) { return stored.ReadInto(tensors); }, own_bytes};
}

void RegisterLlama() {
  for (const DType dtype : {DType::kF16, DType::kF32}) {
    Register(
        {dtype == DType::kF16 ? "fused_f16" : "fused_f32", 2, 1, 0,
         [=](const ProcessGroup& group) { return LoadFused(group, dtype); },
         TransportChoice::kAuto});
  }
  Register({"copy/fused", 2, 1, 0, ReadLlamaPlainly});
  Register({"read", 1, 1, 0, ReadLlama});
}

void RegisterAll() {
  if (!absl::GetFlag(FLAGS_llama).empty()) RegisterLlama();
  using Group = const ProcessGroup&;
  using Model = const DTensorDict&;
  Add("save", Save);
  Add("copy/save",
      [](Group group, Model model, bool) { return SavePlainly(group, model); });
  Add("load",
      [](Group group, Model, bool check) { return Reload(group, 0, check); });
  Add("load_columns",
      [](Group group, Model, bool check) { return Reload(group, -1, check); });
  Add("load_replicas", [](Group group, Model, bool check) {
    return Reload(group, kReplicated, check);
  });
  Add("copy/load", [](Group group, Model, bool) { return LoadPlainly(group); });
  Add("merge", [](Group group, Model, bool check) {
    return group.rank() == GroupRank(0) ? Merge(check) : absl::OkStatus();
  });
  Add("copy/merge", [](Group group, Model, bool) {
    return group.rank() == GroupRank(0) ? MergePlainly(group.size())
                                        : absl::OkStatus();
  });
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  return shardkit::benchmarks::Main(argc, argv,
                                    shardkit::benchmarks::RegisterAll);
}
