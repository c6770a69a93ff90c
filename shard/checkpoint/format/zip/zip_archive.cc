#include "shardkit/shard/checkpoint/format/zip/zip_archive.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/match.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

// The sizes of the format's fixed parts.
constexpr int64_t kLocalHeaderBytes = 30;
constexpr size_t kDirectoryEntryBytes = 46;
constexpr int64_t kZip64EndBytes = 56;
constexpr int64_t kZip64LocatorBytes = 20;
constexpr int64_t kZipEndBytes = 22;

// A one-tensor archive has all but its data within this much of either end.
constexpr int64_t kZipEdgeBytes = 1024;

// A field of a zip. One above 2^63 comes out negative, which FilePart refuses.
int64_t ZipField(absl::string_view bytes, size_t at, size_t count) {
  return static_cast<int64_t>(LittleEndianAt(bytes, at, count));
}

// The offset of the end record, which only a comment may follow.
absl::StatusOr<int64_t> FindZipEnd(FilePart& part) {
  for (const int64_t reach : {kZipEdgeBytes, kZipEndBytes + 0xFFFF}) {
    const int64_t count = std::min(reach, part.size());
    const int64_t begin = part.size() - count;
    SHARDKIT_RETURN_IF_ERROR(part.Keep(begin, count));
    SHARDKIT_ASSIGN_OR_RETURN(const std::string tail, part.Read(begin, count));
    for (int64_t at = count - kZipEndBytes; at >= 0; --at) {
      if (tail.compare(at, 4, "PK\5\6") != 0) continue;
      // The comment may hold the signature too, but no directory precedes that.
      const int64_t directory = ZipField(tail, at + 16, 4);
      if (at + kZipEndBytes + ZipField(tail, at + 20, 2) <= count &&
          (directory == 0xFFFFFFFF || directory <= begin + at)) {
        return begin + at;
      }
    }
  }
  return Damaged("it is truncated or damaged: the zip archive's ", part.size(),
                 " bytes do not end with its directory");
}

struct ZipDirectory {
  int64_t entries;
  int64_t size;
  int64_t offset;
};

absl::StatusOr<ZipDirectory> FindZipDirectory(FilePart& part) {
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t at, FindZipEnd(part));
  if (at >= kZip64LocatorBytes) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::string locator,
        part.Read(at - kZip64LocatorBytes, kZip64LocatorBytes));
    if (absl::StartsWith(locator, "PK\6\7")) {
      SHARDKIT_ASSIGN_OR_RETURN(
          const std::string end,
          part.Read(ZipField(locator, 8, 8), kZip64EndBytes));
      if (!absl::StartsWith(end, "PK\6\6"))
        return Damaged("the zip64 end record is not where its locator says");
      return ZipDirectory{ZipField(end, 32, 8), ZipField(end, 40, 8),
                          ZipField(end, 48, 8)};
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(const std::string end, part.Read(at, kZipEndBytes));
  return ZipDirectory{ZipField(end, 10, 2), ZipField(end, 12, 4),
                      ZipField(end, 16, 4)};
}

// The data of extra field 1, or nothing.
absl::string_view Zip64Field(absl::string_view extra) {
  while (extra.size() >= 4) {
    const absl::string_view data = extra.substr(4, ZipField(extra, 2, 2));
    if (ZipField(extra, 0, 2) == 1) return data;
    extra.remove_prefix(4 + data.size());
  }
  return {};
}

}  // namespace

absl::StatusOr<ZipArchive> ZipArchive::Open(FilePart& part) {
  SHARDKIT_ASSIGN_OR_RETURN(const ZipDirectory where, FindZipDirectory(part));
  if (where.size > kMaxZipDirectoryBytes) {
    return Damaged("the zip directory claims ", where.size,
                   " bytes, over the limit of ", kMaxZipDirectoryBytes);
  }
  SHARDKIT_ASSIGN_OR_RETURN(const std::string directory,
                            part.Read(where.offset, where.size));
  ZipArchive archive(part);
  for (absl::string_view rest = directory; !rest.empty();) {
    SHARDKIT_RETURN_IF_ERROR(archive.ConsumeEntry(rest));
  }
  if (static_cast<int64_t>(archive.records_.size()) != where.entries) {
    return Damaged("the zip directory has ", archive.records_.size(),
                   " records; expected ", where.entries);
  }
  archive.checksum_ = Checksum(directory);
  SHARDKIT_RETURN_IF_ERROR(part.Keep(0, std::min(kZipEdgeBytes, part.size())));
  return archive;
}

absl::Status ZipArchive::ConsumeEntry(absl::string_view& directory) {
  const auto malformed = [&] {
    return Damaged("entry ", records_.size(),
                   " of the zip directory is malformed");
  };
  const absl::string_view entry = directory;
  if (entry.size() < kDirectoryEntryBytes || !absl::StartsWith(entry, "PK\1\2"))
    return malformed();
  const size_t name_bytes = ZipField(entry, 28, 2);
  const size_t extra_bytes = ZipField(entry, 30, 2);
  const size_t bytes =
      kDirectoryEntryBytes + name_bytes + extra_bytes + ZipField(entry, 32, 2);
  if (entry.size() < bytes) return malformed();
  directory.remove_prefix(bytes);

  Record record = {ZipField(entry, 42, 4), ZipField(entry, 24, 4)};
  int64_t compressed = ZipField(entry, 20, 4);
  absl::string_view wide =
      Zip64Field(entry.substr(kDirectoryEntryBytes + name_bytes, extra_bytes));
  for (int64_t* field : {&record.size, &compressed, &record.header}) {
    if (*field != 0xFFFFFFFF) continue;
    if (wide.size() < 8) return malformed();
    *field = ZipField(wide, 0, 8);
    wide.remove_prefix(8);
  }
  const bool encrypted = ZipField(entry, 8, 2) % 2 != 0;
  record.is_plain = !encrypted && ZipField(entry, 10, 2) == 0;
  if (record.is_plain && compressed != record.size) return malformed();
  const absl::string_view name = entry.substr(kDirectoryEntryBytes, name_bytes);
  if (records_.emplace(name, record).second) return absl::OkStatus();
  return Damaged("the zip archive has two records named ", Quote(name));
}

absl::StatusOr<Interval> ZipArchive::Locate(const std::string& name) const {
  const auto locate = [&]() -> absl::StatusOr<Interval> {
    const auto found = records_.find(name);
    if (found == records_.end()) return Damaged("it is missing");
    const Record& record = found->second;
    if (!record.is_plain) {
      return absl::UnimplementedError(
          "it is compressed or encrypted; unpack the archive, and pack it "
          "again with `zip -0`");
    }
    SHARDKIT_ASSIGN_OR_RETURN(const std::string header,
                              part_->Read(record.header, kLocalHeaderBytes));
    if (!absl::StartsWith(header, "PK\3\4") ||
        ZipField(header, 26, 2) != static_cast<int64_t>(name.size())) {
      return Damaged("its header is not at byte ",
                     part_->start() + record.header);
    }
    const int64_t data = record.header + kLocalHeaderBytes +
                         ZipField(header, 26, 2) + ZipField(header, 28, 2);
    SHARDKIT_RETURN_IF_ERROR(part_->CheckHas(data, record.size));
    return Interval{data, record.size};
  };
  absl::StatusOr<Interval> data = locate();
  if (data.ok()) return data;
  return Annotate(data.status(), "zip record ", Quote(name));
}

}  // namespace shardkit::internal
