#include "shardkit/shard/checkpoint/catalog/catalog_builder.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/gaps.h"
#include "shardkit/shard/checkpoint/catalog/weights_name.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kMaxTorchWarnings = 20;

bool StartsAtOrigin(const StoredShard& shard) {
  const Dims& offsets = shard.box.offsets;
  return std::all_of(offsets.begin(), offsets.end(),
                     [](int64_t offset) { return offset == 0; });
}

// None if the file holds whole tensors.
absl::StatusOr<std::optional<ShardingInfo>> ShardingInfoOf(
    const SafetensorsHeader& header) {
  const auto found = header.metadata.find(kShardingInfoKey);
  if (found == header.metadata.end()) return std::nullopt;
  absl::StatusOr<ShardingInfo> info = ParseShardingInfo(found->second);
  if (!info.ok()) return Annotate(info.status(), kShardingInfoKey);
  return *std::move(info);
}

absl::StatusOr<Box> BoxOf(const SafetensorsEntry& entry,
                          const std::optional<ShardingInfo>& info) {
  Box box = Box::Whole(entry.shape);
  if (!info) return box;
  const auto found = info->find(entry.name);
  if (found == info->end())
    return Damaged(kShardingInfoKey, " has no offsets for it");
  box.offsets = found->second;
  bool fits = box.offsets.size() == box.sizes.size();
  for (int dim = 0; fits && dim < box.ndim(); ++dim) {
    int64_t end = 0;
    fits = !__builtin_add_overflow(box.offsets[dim], box.sizes[dim], &end);
  }
  if (fits) return box;
  return Damaged("the offsets ", DimsToString(box.offsets),
                 " do not fit a shard of shape ", entry.shape.ToString());
}

}  // namespace

bool IsReservedKey(const std::string& key) {
  return absl::StartsWith(key, "SHARDKIT_") || absl::StartsWith(key, "DCP_");
}

CatalogBuilder::CatalogBuilder(std::string directory, const Manifest* manifest)
    : manifest_(manifest) {
  catalog_.directory = std::move(directory);
  if (manifest != nullptr) catalog_.block_bytes = manifest->block_bytes;
}

absl::Status CatalogBuilder::AddFile(const std::string& name, FileHeader file) {
  has_offsets_ =
      has_offsets_ || file.header.metadata.count(kShardingInfoKey) > 0;
  SHARDKIT_RETURN_IF_ERROR(CheckAgainstManifest(name, file));
  SHARDKIT_ASSIGN_OR_RETURN(const auto info, ShardingInfoOf(file.header));
  const size_t number =
      ListFile({name, file.stamp, file.checksum,
                std::move(file.header.metadata[kChecksumsKey])});
  int64_t blocks = 0;
  for (const SafetensorsEntry& entry : file.header.tensors) {
    const int64_t bytes = entry.end - entry.begin;
    absl::StatusOr<Box> box = BoxOf(entry, info);
    const absl::Status status =
        box.ok() ? AddShard(entry.name, entry.dtype,
                            {*std::move(box), number,
                             file.data_start + entry.begin, bytes, blocks})
                 : box.status();
    if (!status.ok()) return Annotate(status, "tensor ", Quote(entry.name));
    if (manifest_ != nullptr)
      blocks += CountBlocks(bytes, catalog_.block_bytes);
  }
  const size_t digits = catalog_.files.back().checksums.size();
  if (digits % kChecksumDigits != 0 ||
      static_cast<int64_t>(digits / kChecksumDigits) != blocks) {
    return Damaged(kChecksumsKey, " has ", digits, " digits; expected ",
                   kChecksumDigits, " for each of ", blocks, " blocks");
  }
  MergeMetadata(std::move(file.header.metadata));
  return absl::OkStatus();
}

size_t CatalogBuilder::ListFile(StoredFile file) {
  catalog_.files.push_back(std::move(file));
  return catalog_.files.size() - 1;
}

absl::Status CatalogBuilder::AddTorchState(size_t file, TorchState state) {
  for (auto& [name, tensor] : state.tensors) {
    if (!tensor.unsupported.empty()) {
      if (!IsElsewhere(name, file)) AddUnsupported(name, tensor.unsupported);
      continue;
    }
    StoredShard shard = {Box::Whole(tensor.shape), file, tensor.position,
                         tensor.bytes};
    shard.strides = std::move(tensor.strides);
    const absl::Status status = AddShard(name, tensor.dtype, std::move(shard));
    if (!status.ok()) return Annotate(status, "tensor ", Quote(name));
  }
  catalog_.values.merge(state.values);
  for (std::string& warning : state.warnings) {
    if (++torch_warnings_ <= kMaxTorchWarnings)
      catalog_.warnings.push_back(std::move(warning));
  }
  return absl::OkStatus();
}

void CatalogBuilder::AddWholeTensor(const std::string& name, DType dtype,
                                    Shape shape,
                                    std::vector<StoredShard> shards) {
  StoredTensor& tensor = catalog_.tensors[name];
  tensor.dtype = dtype;
  tensor.shape = std::move(shape);
  tensor.shards = std::move(shards);
  if (tensor.shape.num_elements() == 0)
    tensor.shards.emplace_back().box = Box::Whole(tensor.shape);
  whole_.insert(&tensor);
}

void CatalogBuilder::AddUnsupported(const std::string& name,
                                    const std::string& what) {
  catalog_.unsupported.try_emplace(name, what);
}

bool CatalogBuilder::IsElsewhere(const std::string& name, size_t file) const {
  if (index_ == nullptr) return false;
  const auto found = index_->find(name);
  return found != index_->end() && found->second != catalog_.files[file].name;
}

absl::Status CatalogBuilder::CheckAgainstManifest(
    const std::string& name, const FileHeader& file) const {
  if (manifest_ == nullptr) {
    if (file.header.metadata.count(kChecksumsKey) == 0) return absl::OkStatus();
    return Damaged("it is one part of a Shardkit checkpoint, whose ",
                   kManifestName,
                   " is missing; open the checkpoint's whole directory");
  }
  const auto listed = manifest_->files.find(name);
  if (listed != manifest_->files.end() &&
      listed->second.bytes == file.stamp.size &&
      listed->second.header_checksum == file.checksum) {
    return absl::OkStatus();
  }
  const std::vector<SafetensorsEntry>& tensors = file.header.tensors;
  return Damaged(
      "it is stale or damaged: its size or its header's checksum is not what ",
      kManifestName, " records",
      tensors.empty() ? "" : "; its first tensor is " + Quote(tensors[0].name));
}

absl::Status CatalogBuilder::AddShard(const std::string& name, DType dtype,
                                      StoredShard shard) {
  if (StartsAtOrigin(shard) && IsElsewhere(name, shard.file)) {
    spares_.push_back({name, dtype, std::move(shard)});
    return absl::OkStatus();
  }
  StoredTensor& tensor = catalog_.tensors[name];
  if (whole_.count(&tensor) > 0) return Damaged("two tensors have this name");
  if (tensor.shards.empty()) {
    tensor.dtype = dtype;
  } else {
    const StoredShard& first = tensor.shards.front();
    has_repeated_tensor_ = has_repeated_tensor_ || !has_offsets_;
    if (tensor.dtype != dtype || first.box.ndim() != shard.box.ndim()) {
      return Damaged("it is ", DTypeName(dtype), DimsToString(shard.box.sizes),
                     " here, but ", DTypeName(tensor.dtype), Describe(first));
    }
  }
  tensor.shards.push_back(std::move(shard));
  return absl::OkStatus();
}

// Where the index names a later shard of a tensor, its first is no old copy.
absl::Status CatalogBuilder::AddNeededSpares() {
  index_ = nullptr;
  std::vector<Spare> needed;
  for (Spare& spare : spares_) {
    const auto found = catalog_.tensors.find(spare.name);
    if (found != catalog_.tensors.end() &&
        std::none_of(found->second.shards.begin(), found->second.shards.end(),
                     StartsAtOrigin)) {
      needed.push_back(std::move(spare));
    }
  }
  for (Spare& spare : needed) {
    SHARDKIT_RETURN_IF_ERROR(
        Annotate(AddShard(spare.name, spare.dtype, std::move(spare.shard)),
                 "tensor ", Quote(spare.name)));
  }
  return absl::OkStatus();
}

absl::Status CatalogBuilder::WarnOfWhatIsLeftOut() {
  if (torch_warnings_ > kMaxTorchWarnings) {
    catalog_.warnings.push_back(absl::StrCat(
        torch_warnings_ - kMaxTorchWarnings, " more are left out like these"));
  }
  std::map<absl::string_view, std::vector<std::string>> by_kind;
  for (const auto& [name, what] : catalog_.unsupported) {
    if (catalog_.tensors.count(name) > 0)
      return Damaged("two tensors have the name ", Quote(name));
    by_kind[what].push_back(name);
  }
  for (const auto& [what, names] : by_kind) {
    catalog_.warnings.push_back(absl::StrCat(
        QuoteAll(names),
        names.size() == 1 ? " is left out, as it is "
                          : " are left out, as each is ",
        what, ", which is not supported; in PyTorch, save dense tensors in ",
        "dictionaries or lists instead"));
  }
  return absl::OkStatus();
}

void CatalogBuilder::MergeMetadata(
    std::map<std::string, std::string> metadata) {
  for (auto& [key, value] : metadata) {
    if (key == kChecksumsKey || key == kShardingInfoKey) continue;
    if (IsReservedKey(key)) {
      catalog_.reserved.try_emplace(key, std::move(value));
      continue;
    }
    const auto [kept, is_new] = catalog_.metadata.try_emplace(key, value);
    if (!is_new && kept->second != value) disputed_keys_.insert(key);
  }
}

std::string CatalogBuilder::Describe(const StoredShard& shard) const {
  return absl::StrCat(DimsToString(shard.box.sizes), " at ",
                      DimsToString(shard.box.offsets), " in ",
                      Quote(catalog_.files[shard.file].name));
}

absl::Status CatalogBuilder::SetShape(const std::string& name,
                                      StoredTensor& tensor) const {
  if (whole_.count(&tensor) > 0) {
    SHARDKIT_ASSIGN_OR_RETURN(tensor.bytes,
                              ByteSize(tensor.dtype, tensor.shape));
    return absl::OkStatus();
  }
  const StoredShard& first = tensor.shards.front();
  Dims extents(first.box.ndim(), 0);
  for (const StoredShard& shard : tensor.shards) {
    for (int dim = 0; dim < shard.box.ndim(); ++dim) {
      extents[dim] =
          std::max(extents[dim], shard.box.offsets[dim] + shard.box.sizes[dim]);
    }
  }
  const absl::StatusOr<Shape> shape = Shape::Create(extents);
  const absl::StatusOr<int64_t> bytes =
      shape.ok() ? ByteSize(tensor.dtype, *shape) : shape.status();
  if (absl::IsResourceExhausted(bytes.status())) return bytes.status();
  if (!bytes.ok()) {
    return Damaged("its shards, from ", Describe(first),
                   " on, make no tensor: ", bytes.status().message());
  }
  tensor.shape = *shape;
  tensor.bytes = *bytes;
  if (manifest_ == nullptr) return absl::OkStatus();
  const auto listed = manifest_->tensors.find(name);
  if (listed == manifest_->tensors.end()) {
    return Damaged("there is ", Describe(first), ", but ", kManifestName,
                   " does not list it");
  }
  const Manifest::Type& type = listed->second;
  if (type.dtype == tensor.dtype && type.shape == tensor.shape)
    return absl::OkStatus();
  return Damaged(kManifestName, " has it as ", DTypeName(type.dtype),
                 type.shape.ToString(), ", but its shards make ",
                 DTypeName(tensor.dtype), tensor.shape.ToString());
}

absl::Status CatalogBuilder::CheckTiling(StoredTensor& tensor) const {
  std::vector<const Box*> boxes;
  boxes.reserve(tensor.shards.size());
  for (const StoredShard& shard : tensor.shards) boxes.push_back(&shard.box);
  if (const auto pair = tensor.index.emplace(std::move(boxes)).FindOverlap()) {
    return Damaged(Describe(tensor.shards[pair->first]), " overlaps ",
                   Describe(tensor.shards[pair->second]),
                   "; one is a duplicate, or a stale file of an earlier save");
  }
  // Disjoint boxes inside the tensor cannot add up to more than it holds.
  int64_t covered = 0;
  for (const StoredShard& shard : tensor.shards)
    covered += shard.box.num_elements();
  if (covered == tensor.shape.num_elements()) return absl::OkStatus();
  return Damaged("there is a gap, so a file may be missing: ",
                 tensor.shape.num_elements() - covered, " of the ",
                 tensor.shape.num_elements(), " elements of ",
                 tensor.shape.ToString(),
                 " are not stored: ", DescribeGaps(tensor));
}

std::string CatalogBuilder::DescribeGaps(const StoredTensor& tensor) const {
  constexpr size_t kListed = 8;
  const std::vector<Box> gaps = FindGaps(tensor, kListed + 1);
  std::string text;
  for (size_t i = 0; i < std::min(gaps.size(), kListed); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", DimsToString(gaps[i].sizes),
                    " at ", DimsToString(gaps[i].offsets));
  }
  if (gaps.size() > kListed) text += ", ...";

  // The files on either side show which one is missing.
  Box around = gaps.front();
  for (int dim = 0; dim < around.ndim(); ++dim) {
    const int64_t end = around.offsets[dim] + around.sizes[dim];
    if (around.offsets[dim] > 0) --around.offsets[dim];
    around.sizes[dim] =
        end + (end < tensor.shape[dim] ? 1 : 0) - around.offsets[dim];
  }
  std::set<size_t> files;
  tensor.index->ForEachOverlap(
      around, [&](int shard) { files.insert(tensor.shards[shard].file); });
  if (files.empty()) return text;
  absl::StrAppend(&text, "; the gap borders on ",
                  Quote(catalog_.files[*files.begin()].name));
  if (files.size() > 1) {
    absl::StrAppend(&text, " and ",
                    Quote(catalog_.files[*files.rbegin()].name));
  }
  return text;
}

absl::StatusOr<Catalog> CatalogBuilder::Finish() && {
  SHARDKIT_RETURN_IF_ERROR(AddNeededSpares());
  SHARDKIT_RETURN_IF_ERROR(WarnOfWhatIsLeftOut());
  for (auto& [name, tensor] : catalog_.tensors) {
    absl::Status status = SetShape(name, tensor);
    if (status.ok()) status = CheckTiling(tensor);
    if (status.ok() &&
        __builtin_add_overflow(catalog_.total_bytes, tensor.bytes,
                               &catalog_.total_bytes)) {
      status = Damaged("the checkpoint's size overflows 64 bits");
    }
    if (!status.ok()) return Annotate(status, "tensor ", Quote(name));
  }
  if (manifest_ != nullptr) {
    for (const auto& [name, type] : manifest_->tensors) {
      if (catalog_.tensors.count(name) > 0) continue;
      return Damaged(kManifestName, " lists tensor ", Quote(name),
                     ", which is in none of its files");
    }
  }
  for (const std::string& key : disputed_keys_) catalog_.metadata.erase(key);
  return std::move(catalog_);
}

}  // namespace shardkit::internal
