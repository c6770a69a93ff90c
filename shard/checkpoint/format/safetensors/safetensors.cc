#include "shardkit/shard/checkpoint/safetensors.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {
namespace internal {
namespace {

absl::StatusOr<SafetensorsFile> Read(const std::string& path) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  SHARDKIT_ASSIGN_OR_RETURN(FileHeader start, ReadFileHeader(file));
  SafetensorsHeader& header = start.header;

  std::vector<TensorType> types;
  types.reserve(header.tensors.size());
  for (const SafetensorsEntry& entry : header.tensors) {
    types.push_back({entry.dtype, entry.shape});
  }
  SHARDKIT_ASSIGN_OR_RETURN(std::vector<Tensor> tensors,
                            Tensor::EmptyMany(types));
  SafetensorsFile result{{}, std::move(header.metadata)};
  for (size_t i = 0; i < tensors.size(); ++i) {
    SafetensorsEntry& entry = header.tensors[i];
    const absl::Status status =
        file.Read(start.data_start + entry.begin, entry.end - entry.begin,
                  tensors[i].data());
    if (!status.ok()) return Annotate(status, "tensor ", Quote(entry.name));
    result.tensors.emplace(std::move(entry.name), std::move(tensors[i]));
  }
  return result;
}

absl::Status Write(const std::string& path, const TensorDict& tensors,
                   const std::map<std::string, std::string>& metadata) {
  FilePlan plan;
  plan.metadata = metadata;
  for (const auto& [name, tensor] : tensors) {
    const absl::Status status = CheckAccessible(tensor);
    if (!status.ok()) return Annotate(status, "tensor ", Quote(name));
    plan.shards[name] = {tensor.dtype(), Box::Whole(tensor.shape())};
  }
  return WriteFile(path, plan,
                   [&](const std::string& name, const Box&, Sink sink) {
                     return sink(tensors.at(name));
                   })
      .status();
}

}  // namespace
}  // namespace internal

absl::StatusOr<SafetensorsFile> ReadSafetensors(const std::string& path) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<SafetensorsFile> {
    absl::StatusOr<SafetensorsFile> file =
        internal::CatchExceptions([&] { return internal::Read(path); });
    if (file.ok()) return file;
    return internal::Annotate(file.status(), "reading ", internal::Quote(path));
  });
}

absl::Status WriteSafetensors(
    const std::string& path, const TensorDict& tensors,
    const std::map<std::string, std::string>& metadata) {
  return internal::CatchExceptions([&] {
    // Made first, so that nothing can fail once the file is in place.
    const std::string quoted = internal::Quote(path);
    return internal::Annotate(internal::CatchExceptions([&] {
                                return internal::Write(path, tensors, metadata);
                              }),
                              "writing ", quoted);
  });
}

}  // namespace shardkit
