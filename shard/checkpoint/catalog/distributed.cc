#include "shardkit/shard/checkpoint/catalog/distributed.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/join_files.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/torch_distributed/metadata.h"
#include "shardkit/shard/checkpoint/format/torch_save/torch_file.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

// The rank in "__RANK.metadata" or "__RANK_N.distcp".
std::optional<int> DcpRankOf(absl::string_view name) {
  int rank = 0;
  if (!absl::ConsumePrefix(&name, "__") ||
      !absl::SimpleAtoi(name.substr(0, name.find_first_of("._")), &rank) ||
      rank < 0) {
    return std::nullopt;
  }
  return rank;
}

// Joins the metadata of one or more ranks into a catalog.
class DcpJoiner {
 public:
  explicit DcpJoiner(const std::string& directory)
      : directory_(directory), builder_(directory, nullptr) {}

  // Also checks that its data files are there, and long enough.
  absl::Status AddMetadata(const std::string& name) {
    SHARDKIT_ASSIGN_OR_RETURN(const InputFile file,
                              OpenNeededFile(directory_, name));
    absl::StatusOr<DcpMetadata> metadata = ReadDcpMetadata(file);
    if (!metadata.ok())
      return Annotate(metadata.status(), "file ", Quote(name));
    builder_.ListFile({name, file.stamp(), metadata->checksum, ""});
    std::vector<size_t> numbers;
    for (const DcpFile& data : metadata->files) {
      SHARDKIT_ASSIGN_OR_RETURN(numbers.emplace_back(), ListDataFile(data));
    }
    for (auto& [entry_name, entry] : metadata->entries) {
      for (DcpChunk& chunk : entry.chunks) chunk.file = numbers[chunk.file];
    }
    // What stays behind is what an earlier rank has too.
    entries_.merge(metadata->entries);
    for (auto& [entry_name, entry] : metadata->entries) {
      SHARDKIT_RETURN_IF_ERROR(
          Annotate(Merge(std::move(entry), entries_.at(entry_name)), "file ",
                   Quote(name), ": entry ", Quote(entry_name)));
    }
    return absl::OkStatus();
  }

  bool Uses(const std::string& name) const { return numbers_.count(name) > 0; }

  absl::StatusOr<CatalogBuilder> Finish() && {
    for (auto& [name, entry] : entries_) {
      if (!entry.is_tensor) continue;
      const absl::Status status =
          AddTensor(name, std::exchange(entry.chunks, {}), entry);
      if (!status.ok()) return Annotate(status, "tensor ", Quote(name));
    }
    for (const auto& [name, entry] : entries_) {
      if (entry.is_tensor) continue;
      const DcpChunk& chunk = entry.chunks.front();
      SHARDKIT_RETURN_IF_ERROR(Annotate(AddOther(name, chunk), "file ",
                                        Quote(builder_.file(chunk.file).name),
                                        ": entry ", Quote(name)));
    }
    return std::move(builder_);
  }

 private:
  absl::StatusOr<size_t> ListDataFile(const DcpFile& data) {
    const absl::StatusOr<InputFile> file =
        OpenNeededFile(directory_, data.name);
    if (!file.ok())
      return Annotate(file.status(), "looking for ", Quote(data.last_entry));
    if (file->size() < data.bytes) {
      return Damaged("the file ", Quote(data.name), " is truncated: it has ",
                     file->size(), " bytes out of ", data.bytes,
                     ", which cuts off ", Quote(data.last_entry));
    }
    const auto [place, is_new] = numbers_.try_emplace(data.name);
    if (is_new) {
      place->second = builder_.ListFile(
          {data.name, file->stamp(), Checksum(absl::StrCat(data.bytes)), ""});
      unread_bytes_ += data.bytes;
    }
    return place->second;
  }

  // Of an entry that is not a tensor, the lowest rank's is kept.
  static absl::Status Merge(DcpEntry entry, DcpEntry& earlier) {
    if (entry.is_tensor != earlier.is_tensor || entry.dtype != earlier.dtype ||
        entry.shape != earlier.shape ||
        entry.unsupported != earlier.unsupported) {
      return Damaged("an earlier rank has it with another dtype or shape, so ",
                     "the files may be of different saves");
    }
    if (entry.is_tensor) {
      std::move(entry.chunks.begin(), entry.chunks.end(),
                std::back_inserter(earlier.chunks));
    }
    return absl::OkStatus();
  }

  absl::Status AddTensor(const std::string& name, std::vector<DcpChunk> chunks,
                         const DcpEntry& entry) {
    // Of replicas, the lowest rank's is kept.
    std::stable_sort(chunks.begin(), chunks.end(),
                     [](const DcpChunk& a, const DcpChunk& b) {
                       return a.box.offsets < b.box.offsets;
                     });
    std::vector<StoredShard> shards;
    shards.reserve(chunks.size());
    for (DcpChunk& chunk : chunks) {
      if (!shards.empty() && shards.back().box == chunk.box) continue;
      StoredShard& shard = shards.emplace_back();
      shard.bytes = chunk.box.num_elements() * (BitWidth(entry.dtype) / 8);
      shard.box = std::move(chunk.box);
      shard.file = chunk.file;
      shard.position = chunk.archive.offset;
      shard.archive_bytes = chunk.archive.size;
    }
    std::string unsupported = entry.unsupported;
    // Only its archive says whether a complex tensor is yet to be conjugated.
    if ((entry.dtype == DType::kC64 || entry.dtype == DType::kC128) &&
        !shards.empty()) {
      const StoredShard& first = shards.front();
      SHARDKIT_ASSIGN_OR_RETURN(
          const FilePart part,
          PartOf(first.file, {first.position, first.archive_bytes}));
      const absl::StatusOr<TorchTensor> tensor = ReadTorchChunk(part);
      if (!tensor.ok()) {
        return Annotate(tensor.status(), "file ",
                        Quote(builder_.file(first.file).name));
      }
      unsupported = tensor->unsupported;
    }
    if (unsupported.empty()) {
      builder_.AddWholeTensor(name, entry.dtype, entry.shape,
                              std::move(shards));
    } else {
      builder_.AddUnsupported(name, unsupported);
    }
    return absl::OkStatus();
  }

  // A plain value, or anything else that can be pickled. A tuple may have
  // tensors in it.
  absl::Status AddOther(const std::string& name, const DcpChunk& chunk) {
    unread_bytes_ -= chunk.archive.size;
    if (unread_bytes_ < 0) return Damaged("it overlaps other entries");
    SHARDKIT_ASSIGN_OR_RETURN(const FilePart part,
                              PartOf(chunk.file, chunk.archive));
    SHARDKIT_ASSIGN_OR_RETURN(TorchFile other,
                              ReadTorchFile(part, name, budget_));
    std::string& checksum = builder_.file(chunk.file).header_checksum;
    checksum = Checksum(checksum + other.checksum);
    return builder_.AddTorchState(chunk.file, std::move(other.state));
  }

  // Valid until the next call.
  absl::StatusOr<FilePart> PartOf(size_t file, Interval range) {
    if (!open_ || open_number_ != file) {
      SHARDKIT_ASSIGN_OR_RETURN(
          open_, OpenNeededFile(directory_, builder_.file(file).name));
      open_number_ = file;
    }
    return FilePart(*open_, range.offset, range.size);
  }

  const std::string& directory_;
  CatalogBuilder builder_;
  std::map<std::string, size_t> numbers_;  // Of the data files, in the catalog.
  decltype(DcpMetadata::entries) entries_;
  int64_t unread_bytes_ = 0;
  VisitBudget budget_;
  std::optional<InputFile> open_;
  size_t open_number_ = 0;
};

// Every rank writes its metadata, even one that has nothing to save.
absl::Status CheckNoRankLost(const std::map<int, std::string>& ranks,
                             const FileNames& data_files) {
  int last = ranks.rbegin()->first;
  for (const std::string& name : data_files)
    last = std::max(last, DcpRankOf(name).value_or(0));
  for (int rank = 0; rank <= last; ++rank) {
    if (ranks.count(rank) > 0) continue;
    return Damaged("the file \"__", rank, ".metadata\" is missing");
  }
  return absl::OkStatus();
}

}  // namespace

bool IsDcpRankMetadataName(absl::string_view name) {
  const std::optional<int> rank = DcpRankOf(name);
  return rank && name == absl::StrCat("__", *rank, kDcpMetadataName);
}

bool IsDcpDataName(absl::string_view name) {
  return absl::EndsWith(name, ".distcp") && !absl::StartsWith(name, "._");
}

absl::StatusOr<Catalog> OpenDistributed(const std::string& directory,
                                        const FileNames& names) {
  const FileNames data_files = SelectNames(names, IsDcpDataName);
  const FileNames per_rank = SelectNames(names, IsDcpRankMetadataName);
  const bool is_joint = HasName(names, kDcpMetadataName);
  DcpJoiner joiner(directory);
  absl::Status missing;
  if (is_joint) {
    SHARDKIT_RETURN_IF_ERROR(joiner.AddMetadata(kDcpMetadataName));
  } else if (per_rank.empty()) {
    return Damaged(
        "the .distcp files are a distributed checkpoint whose \".metadata\" is "
        "missing: its save did not finish, or a copy left out that hidden "
        "file, as `cp DIR/*` does; copy it too");
  } else {
    std::map<int, std::string> ranks;
    for (const std::string& name : per_rank)
      ranks.emplace(DcpRankOf(name).value_or(0), name);
    for (const auto& [rank, name] : ranks)
      SHARDKIT_RETURN_IF_ERROR(joiner.AddMetadata(name));
    missing = CheckNoRankLost(ranks, data_files);
  }

  // A rank or a thread with nothing to save leaves an empty file.
  FileNames stale = SelectNames(data_files, [&](const std::string& name) {
    if (joiner.Uses(name)) return false;
    const absl::StatusOr<InputFile> file = InputFile::Open(directory + name);
    return file.ok() && file->size() > 0;
  });
  if (is_joint) stale.insert(stale.end(), per_rank.begin(), per_rank.end());

  SHARDKIT_ASSIGN_OR_RETURN(CatalogBuilder builder, std::move(joiner).Finish());
  if (!missing.ok()) return AddLostTensor(missing, std::move(builder));
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(builder).Finish());
  if (!stale.empty()) {
    catalog.warnings.push_back(absl::StrCat(
        "the metadata does not refer to ", QuoteAll(stale),
        ", so another save has used this directory; if that was the later "
        "one, its data is not read or is mixed in; keep each save in a "
        "directory of its own"));
  }
  return catalog;
}

}  // namespace shardkit::internal
