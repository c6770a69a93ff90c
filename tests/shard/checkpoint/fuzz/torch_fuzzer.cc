// A libFuzzer target for pickles, zips and PyTorch's files; see `run`.
//
// An input is one file. It is taken for what torch.save writes, for a chunk and
// for the metadata of a distributed checkpoint, and for a bare pickle.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/catalog_builder.h"
#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/shard/checkpoint/format/torch_distributed/metadata.h"
#include "shardkit/shard/checkpoint/format/torch_save/torch_file.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"

namespace shardkit::internal {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

// Reads the far corner of a tensor, and finds its last element in `input`.
void CheckCorner(const Catalog& catalog, const std::string& name,
                 absl::string_view input) {
  const StoredTensor& tensor = catalog.tensors.at(name);
  const StoredShard& shard = tensor.shards.front();
  Box corner = shard.box;
  int64_t last = 0;
  for (int dim = 0; dim < corner.ndim(); ++dim) {
    corner.sizes[dim] = std::min<int64_t>(tensor.shape[dim], dim < 4 ? 3 : 1);
    corner.offsets[dim] = tensor.shape[dim] - corner.sizes[dim];
    if (!shard.strides.empty())
      last += (tensor.shape[dim] - 1) * shard.strides[dim];
  }
  if (shard.strides.empty()) last = tensor.shape.num_elements() - 1;
  const Tensor out = Tensor::Empty(tensor.dtype, corner.sizes).value();
  Require(ShardReader(catalog).Read(name, {corner}, {TensorView(out)}).ok());
  const int64_t width = BitWidth(tensor.dtype) / 8;
  Require(std::memcmp(out.data() + out.num_bytes() - width,
                      input.data() + shard.position + last * width,
                      width) == 0);
}

// Whatever opens can be shown and read.
void FuzzSavedFile(const std::string& path, const InputFile& file,
                   absl::string_view input) {
  VisitBudget budget;
  absl::StatusOr<TorchFile> saved =
      ReadTorchFile(FilePart(file), std::nullopt, budget);
  if (!saved.ok()) return Require(IsUtf8(saved.status().message()));
  CatalogBuilder builder("", nullptr);
  const size_t number = builder.ListFile({path, file.stamp(), "", ""});
  if (!builder.AddTorchState(number, std::move(saved->state)).ok()) return;
  const absl::StatusOr<Catalog> catalog = std::move(builder).Finish();
  if (!catalog.ok()) return;
  for (const std::string& warning : catalog->warnings) Require(IsUtf8(warning));
  for (const auto& [name, value] : catalog->values)
    Require(IsUtf8(value.ToString()));
  for (const auto& [name, tensor] : catalog->tensors) {
    if (tensor.bytes > 0) CheckCorner(*catalog, name, input);
  }
}

void FuzzMetadata(const InputFile& file) {
  const absl::StatusOr<DcpMetadata> metadata = ReadDcpMetadata(file);
  if (!metadata.ok()) return Require(IsUtf8(metadata.status().message()));
  for (const auto& [name, entry] : metadata->entries) {
    for (const DcpChunk& chunk : entry.chunks) {
      Require(chunk.archive.offset + chunk.archive.size <=
              metadata->files.at(chunk.file).bytes);
      Require(!entry.is_tensor ||
              Intersect(chunk.box, Box::Whole(entry.shape)) == chunk.box);
    }
  }
}

// A zip does not survive a change in its pickle's length, so the first pickle
// is also read on its own, with storages that are always there.
void FuzzBarePickle(const InputFile& file, absl::string_view input) {
  const size_t found = input.find("\x80\x02");
  const auto start = static_cast<int64_t>(found == input.npos ? 0 : found);
  const absl::StatusOr<Pickle> pickle = Pickle::Parse(
      FilePart(file), {start, file.size() - start}, kMaxTorchPickleMemory);
  if (!pickle.ok()) return;
  const auto anywhere = [](const TorchStorage&) -> absl::StatusOr<int64_t> {
    return 0;
  };
  VisitBudget budget;
  ListTorchState(*pickle, "root", anywhere, budget).IgnoreError();
}

void Fuzz(absl::string_view input) {
  const Descriptor memory(memfd_create("input", MFD_CLOEXEC));
  Require(write(memory.get(), input.data(), input.size()) ==
          static_cast<ssize_t>(input.size()));
  const std::string path = absl::StrCat("/proc/self/fd/", memory.get());
  const InputFile file = InputFile::Open(path).value();
  FuzzSavedFile(path, file, input);
  ReadTorchChunk(FilePart(file)).IgnoreError();
  FuzzMetadata(file);
  FuzzBarePickle(file, input);
}

}  // namespace
}  // namespace shardkit::internal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardkit::internal::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
