#include "shardkit/shard/checkpoint/read/block_reader.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/torch_save/torch_file.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kMaxKeptBytes = 64 << 20;
constexpr size_t kMaxLocated = 4096;

}  // namespace

absl::StatusOr<const StoredShard*> BlockReader::Locate(const StoredShard& shard,
                                                       DType dtype) {
  if (shard.archive_bytes == 0) return &shard;
  if (const auto found = located_.find(&shard); found != located_.end())
    return &found->second;
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile* file, File(shard.file));
  absl::StatusOr<TorchTensor> tensor =
      ReadTorchChunk(FilePart(*file, shard.position, shard.archive_bytes));
  absl::Status status = tensor.status();
  if (status.ok() && !tensor->unsupported.empty()) {
    status = absl::UnimplementedError("it is " + tensor->unsupported);
  } else if (status.ok() &&
             (tensor->dtype != dtype ||
              tensor->shape.dims() != absl::MakeConstSpan(shard.box.sizes))) {
    status = Damaged("it is ", DTypeName(tensor->dtype),
                     tensor->shape.ToString(), ", but the metadata has ",
                     DTypeName(dtype), DimsToString(shard.box.sizes));
  }
  SHARDKIT_RETURN_IF_ERROR(
      Annotate(status, "the chunk at byte ", shard.position));
  if (located_.size() == kMaxLocated) located_.clear();
  StoredShard located = {shard.box, shard.file, tensor->position, shard.bytes};
  located.strides = std::move(tensor->strides);
  return &located_.emplace(&shard, std::move(located)).first->second;
}

absl::Status BlockReader::Read(const StoredShard& shard, int64_t begin,
                               int64_t end, std::byte* out) {
  if (const auto kept = kept_.extract(&shard);
      !kept.empty() && kept.mapped().begin == begin) {
    const std::vector<std::byte>& bytes = kept.mapped().bytes;
    out = std::copy(bytes.begin(), bytes.end(), out);
    begin += static_cast<int64_t>(bytes.size());
  }
  return ReadAndVerify(shard, begin, end, out);
}

void BlockReader::Keep(const StoredShard& shard, int64_t begin,
                       const std::byte* block) {
  const auto count = static_cast<int64_t>(kept_.size());
  if ((count + 1) * catalog_.block_bytes > kMaxKeptBytes) return;
  const int64_t size = std::min(catalog_.block_bytes, shard.bytes - begin);
  kept_.insert_or_assign(&shard, KeptBlock{begin, {block, block + size}});
}

void BlockReader::ForgetAll() { kept_.clear(); }

absl::Status BlockReader::ReadAndVerify(const StoredShard& shard, int64_t begin,
                                        int64_t end, std::byte* out) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile* file, File(shard.file));
  SHARDKIT_RETURN_IF_ERROR(
      file->Read(shard.position + begin, end - begin, out));
  bytes_read_ += end - begin;
  const int64_t block = catalog_.block_bytes;
  if (block == 0) return absl::OkStatus();
  const absl::string_view data(reinterpret_cast<const char*>(out), end - begin);
  const absl::string_view checksums = catalog_.files[shard.file].checksums;
  for (int64_t at = begin; at < end; at += block) {
    const absl::string_view bytes = data.substr(at - begin, block);
    const std::string found = Checksum(bytes);
    const absl::string_view expected = checksums.substr(
        (shard.first_block + at / block) * kChecksumDigits, kChecksumDigits);
    if (found == expected) continue;
    return Damaged("the ", bytes.size(), " bytes from byte ",
                   shard.position + at, " have the checksum ", found,
                   "; expected ", Escape(expected));
  }
  return absl::OkStatus();
}

absl::StatusOr<const InputFile*> BlockReader::File(size_t number) {
  if (const auto found = open_.find(number); found != open_.end())
    return &found->second;
  if (open_.size() == kMaxOpenFiles) open_.clear();
  SHARDKIT_ASSIGN_OR_RETURN(InputFile file,
                            InputFile::Open(catalog_.PathOf(number)));
  if (!(file.stamp() == catalog_.files[number].stamp)) {
    return Damaged("the file has changed since the checkpoint was opened");
  }
  return &open_.emplace(number, std::move(file)).first->second;
}

}  // namespace shardkit::internal
