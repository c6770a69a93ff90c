// Calls and loads on a GPU, beside what bounds them. Run it with
// SHARDKIT_DEVICE_RING=0 for the staged route.

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/benchmarks/support/rank_benchmark.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/cuda.h"

namespace shardkit::benchmarks {
namespace {

constexpr int kStoredTensors = 16;
constexpr int64_t kSide = 4096;
constexpr int64_t kStoredBytes = kStoredTensors * kSide * kSide * 4;

absl::StatusOr<Tensor> Ramp(absl::Span<const int64_t> shape) {
  SHARDKIT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(DType::kF32, shape));
  SHARDKIT_ASSIGN_OR_RETURN(const auto values, tensor.Values<float>());
  int next = 0;
  for (float& value : values) value = static_cast<float>(next++ % 251);
  return tensor;
}

absl::Status Same(const Tensor& actual, const Tensor& expected) {
  return BitwiseEqual(actual, expected)
             ? absl::OkStatus()
             : absl::DataLossError("the result differs");
}

// The maximum of equal tensors is each of them, however often it is taken.
absl::StatusOr<Job> AllReduceJob(const ProcessGroup& group, int count,
                                 int64_t bytes) {
  SHARDKIT_ASSIGN_OR_RETURN(const int gpus, CudaDeviceCount());
  SHARDKIT_RETURN_IF_ERROR(SetCudaDevice(group.rank().value() % gpus));
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor values, Ramp({bytes / 4}));
  std::vector<Tensor> in(count), out(count);
  for (int i = 0; i < count; ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(in[i], Clone(values, Device::Cuda()));
    SHARDKIT_ASSIGN_OR_RETURN(
        out[i], Tensor::Zeros(DType::kF32, {bytes / 4}, Device::Cuda()));
  }
  const auto call = std::make_shared<PreparedCall>(
      group.PrepareAllReduceMany(in, out, ReduceOp::kMax));
  return Job{[call, in, out, values](bool check) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(call->Run());
    return check ? Same(out.back(), values) : absl::OkStatus();
  }};
}

// A safetensors file in the page cache, which lasts as long as the result.
absl::StatusOr<std::shared_ptr<std::string>> StoredModel(const Tensor& values) {
  std::shared_ptr<std::string> path(
      new std::string(std::filesystem::temp_directory_path() /
                      absl::StrCat("shardkit-", getpid(), ".safetensors")),
      [](const std::string* name) {
        unlink(name->c_str());
        delete name;
      });
  TensorDict tensors;
  for (int i = 0; i < kStoredTensors; ++i)
    tensors[absl::StrCat("w.", i)] = values;
  SHARDKIT_RETURN_IF_ERROR(WriteSafetensors(*path, tensors));
  return path;
}

// Into one small buffer, which is the fastest way to get at the bytes.
absl::StatusOr<Job> PageCacheJob(const ProcessGroup&) {
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor values, Ramp({kSide, kSide}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto path, StoredModel(values));
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor buffer,
                            Tensor::EmptyPinned(DType::kU8, {4 << 20}));
  return Job{[=](bool) {
    const internal::Descriptor file(open(path->c_str(), O_RDONLY | O_CLOEXEC));
    for (int64_t at = 0; at < kStoredBytes; at += buffer.num_bytes()) {
      if (pread(file.get(), buffer.data(), buffer.num_bytes(), at) !=
          buffer.num_bytes()) {
        return absl::DataLossError("a read fell short");
      }
    }
    return absl::OkStatus();
  }};
}

absl::StatusOr<Job> LoadJob(const Mapping& mapping) {
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor values, Ramp({kSide, kSide}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto path, StoredModel(values));
  SHARDKIT_ASSIGN_OR_RETURN(const Checkpoint stored, Checkpoint::Open(*path));
  SHARDKIT_ASSIGN_OR_RETURN(const Checkpoint model, stored.Mapped(mapping));
  SHARDKIT_ASSIGN_OR_RETURN(const TensorDict first, model.Read({"w.0"}));
  const Tensor expected = first.at("w.0");
  TensorDict targets;
  for (const auto& [name, type] : model.tensors()) {
    SHARDKIT_ASSIGN_OR_RETURN(
        targets[name], Tensor::Zeros(type.dtype, type.shape, Device::Cuda(0)));
  }
  return Job{[path, model, targets, expected](bool check) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(model.ReadInto(targets));
    return check ? Same(targets.at("w.9"), expected) : absl::OkStatus();
  }};
}

void RegisterAll() {
  if (!HasGpu()) return;
  const auto all_reduce = [](int count, int64_t bytes) {
    Register({absl::StrCat("all_reduce/", count, "x", bytes >> 10, "KiB"),
              /*ranks=*/2,
              /*calls=*/5, count * bytes,
              [=](const ProcessGroup& group) {
                return AllReduceJob(group, count, bytes);
              },
              TransportChoice::kAuto});
  };
  for (const int64_t kib : {8, 128, 1024, 2048, 8192, 262144})
    all_reduce(1, kib << 10);
  all_reduce(1000, 4096);

  Register({"load/page_cache", /*ranks=*/1, /*calls=*/1, kStoredBytes,
            PageCacheJob});
  const auto load = [](const std::string& name, const Mapping& mapping) {
    Register({"load/" + name, /*ranks=*/1, /*calls=*/1, kStoredBytes,
              [=](const ProcessGroup&) { return LoadJob(mapping); }});
  };
  load("plain", Mapping());
  load("transposed_BF16", Mapping::Create({Mapping::Rule({"w.{n}"}, {"w.{n}"})
                                               .Permute({1, 0})
                                               .Cast(DType::kBF16)})
                              .value());
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  return shardkit::benchmarks::Main(argc, argv,
                                    shardkit::benchmarks::RegisterAll);
}
