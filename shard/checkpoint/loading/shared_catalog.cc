#include "shardkit/shard/checkpoint/loading/shared_catalog.h"

#include <sys/stat.h>

#include <map>
#include <utility>
#include <vector>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/catalog/discovery.h"
#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"
#include "shardkit/shard/internal/share_metadata.h"

namespace shardkit::internal {
namespace {

constexpr int kMaxRanksToOpenAlone = 16;

using Texts = std::map<std::string, std::string>;
using StoredTensors = std::map<std::string, StoredTensor>;

Dims IdentityOfPath(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return {};
  return {static_cast<int64_t>(info.st_ino), info.st_size, info.st_mtim.tv_sec,
          info.st_mtim.tv_nsec};
}

void AppendTensors(std::string& bytes, const StoredTensors& tensors) {
  AppendInts(bytes, tensors.size());
  for (const auto& [name, tensor] : tensors) {
    AppendText(bytes, name);
    AppendInts(bytes, tensor.dtype, tensor.bytes);
    AppendDims(bytes, tensor.shape.dims());
    AppendInts(bytes, tensor.shards.size());
    for (const StoredShard& shard : tensor.shards) {
      for (const Dims* dims :
           {&shard.box.offsets, &shard.box.sizes, &shard.strides}) {
        AppendDims(bytes, *dims);
      }
      AppendInts(bytes, shard.file, shard.position, shard.bytes,
                 shard.first_block, shard.archive_bytes);
    }
  }
}

absl::Status ReadTensors(MetadataReader& reader, StoredTensors& tensors) {
  for (int64_t count = reader.Int(); count > 0; --count) {
    StoredTensor& tensor = tensors[std::string(reader.Text())];
    reader.Read(tensor.dtype, tensor.bytes);
    SHARDKIT_ASSIGN_OR_RETURN(tensor.shape, Shape::Create(reader.Ints()));
    tensor.shards.resize(reader.Int());
    std::vector<const Box*> boxes;
    for (StoredShard& shard : tensor.shards) {
      for (Dims* dims :
           {&shard.box.offsets, &shard.box.sizes, &shard.strides}) {
        *dims = reader.Ints();
      }
      reader.Read(shard.file, shard.position, shard.bytes, shard.first_block,
                  shard.archive_bytes);
      boxes.push_back(&shard.box);
    }
    tensor.index.emplace(std::move(boxes));
  }
  return absl::OkStatus();
}

// It starts with what shows whether another rank sees the same files. Each of
// the rest is checked against its stamp when it is first read.
absl::StatusOr<std::string> EncodeCatalog(const std::string& path) {
  const Dims identity = IdentityOfPath(path);
  SHARDKIT_ASSIGN_OR_RETURN(const Catalog catalog, OpenCatalog(path));
  std::string bytes;
  AppendText(bytes, path);
  AppendDims(bytes, identity);
  const std::string first = catalog.files.empty() ? path : catalog.PathOf(0);
  AppendText(bytes, first);
  AppendDims(bytes, IdentityOfPath(first));

  AppendText(bytes, catalog.directory);
  AppendInt(bytes, catalog.block_bytes);
  AppendInt(bytes, catalog.total_bytes);
  AppendInts(bytes, catalog.files.size());
  for (const auto& [name, stamp, header_checksum, checksums] : catalog.files) {
    AppendText(bytes, name);
    AppendInts(bytes, stamp.inode, stamp.size, stamp.seconds,
               stamp.nanoseconds);
    AppendText(bytes, header_checksum);
    AppendText(bytes, checksums);
  }
  AppendTensors(bytes, catalog.tensors);
  AppendTensors(bytes, catalog.hidden);
  for (const Texts* texts :
       {&catalog.metadata, &catalog.reserved, &catalog.unsupported}) {
    AppendInts(bytes, texts->size());
    for (const auto& [key, value] : *texts) {
      AppendText(bytes, key);
      AppendText(bytes, value);
    }
  }
  // PyTorch's files may have values that our own format could not hold.
  const absl::StatusOr<std::string> values = SerializeValues(catalog.values);
  if (!values.ok()) return std::string();
  AppendText(bytes, *values);
  for (const std::string& warning : catalog.warnings)
    AppendText(bytes, warning);
  return bytes;
}

}  // namespace

absl::StatusOr<std::string> ShareCatalog(const ProcessGroup& group,
                                         absl::string_view operation,
                                         const std::string& path) {
  if (group.size() <= kMaxRanksToOpenAlone) return std::string();
  const absl::StatusOr<std::string> own =
      group.rank() == GroupRank(0)
          ? CatchExceptions([&] { return EncodeCatalog(path); })
          : std::string();
  SHARDKIT_ASSIGN_OR_RETURN(
      std::vector<std::string> all,
      ShareMetadata(group, operation, own, [](Signature&) {}));
  return std::move(all.front());
}

absl::StatusOr<Catalog> CatalogFor(const std::string& path,
                                   absl::string_view shared) {
  MetadataReader reader(shared);
  if (reader.done() || reader.Text() != path ||
      reader.Ints() != IdentityOfPath(path))
    return OpenCatalog(path);
  const Dims first = IdentityOfPath(std::string(reader.Text()));
  if (reader.Ints() != first) return OpenCatalog(path);

  Catalog catalog;
  catalog.directory = std::string(reader.Text());
  catalog.block_bytes = reader.Int();
  catalog.total_bytes = reader.Int();
  catalog.files.resize(reader.Int());
  for (auto& [name, stamp, header_checksum, checksums] : catalog.files) {
    name = std::string(reader.Text());
    reader.Read(stamp.inode, stamp.size, stamp.seconds, stamp.nanoseconds);
    header_checksum = std::string(reader.Text());
    checksums = std::string(reader.Text());
  }
  SHARDKIT_RETURN_IF_ERROR(ReadTensors(reader, catalog.tensors));
  SHARDKIT_RETURN_IF_ERROR(ReadTensors(reader, catalog.hidden));
  for (Texts* texts :
       {&catalog.metadata, &catalog.reserved, &catalog.unsupported}) {
    for (int64_t count = reader.Int(); count > 0; --count) {
      std::string& value = (*texts)[std::string(reader.Text())];
      value = std::string(reader.Text());
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(catalog.values, ParseValues(reader.Text()));
  while (!reader.done()) catalog.warnings.emplace_back(reader.Text());
  return catalog;
}

}  // namespace shardkit::internal
