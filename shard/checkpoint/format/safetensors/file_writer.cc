#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tensor/kernels/byte_view.h"

namespace shardkit::internal {
namespace {

// The checksums are not known yet, so zeros of the same length stand for them.
absl::StatusOr<SafetensorsHeader> DraftHeader(const FilePlan& plan) {
  SafetensorsHeader header{{}, plan.metadata};
  header.tensors.reserve(plan.shards.size());
  ShardingInfo offsets;
  int64_t blocks = 0;
  for (const auto& [name, shard] : plan.shards) {
    SHARDKIT_ASSIGN_OR_RETURN(Shape shape, Shape::Create(shard.box.sizes));
    const absl::StatusOr<int64_t> bytes = ByteSize(shard.dtype, shape);
    if (!bytes.ok()) return Annotate(bytes.status(), "tensor ", Quote(name));
    header.tensors.push_back({name, shard.dtype, std::move(shape)});
    if (plan.block_bytes == 0) continue;
    offsets[name] = shard.box.offsets;
    blocks += CountBlocks(*bytes, plan.block_bytes);
    if (blocks > kMaxSafetensorsJsonBytes / int64_t{kChecksumDigits}) {
      return Invalid(
          "there is too much data for one file's header to list its checksums");
    }
  }
  if (plan.block_bytes > 0) {
    header.metadata[kDcpVersionKey] = "1.0";
    header.metadata[kShardingInfoKey] = SerializeShardingInfo(offsets);
    header.metadata[kChecksumsKey].assign(blocks * kChecksumDigits, '0');
  }
  return header;
}

}  // namespace

absl::StatusOr<FileWriter> FileWriter::Create(const std::string& path,
                                              const FilePlan& plan,
                                              int64_t buffer_bytes) {
  SHARDKIT_ASSIGN_OR_RETURN(SafetensorsHeader header, DraftHeader(plan));
  int64_t power_of_two = kMaxBufferBytes;
  while (power_of_two > buffer_bytes) power_of_two /= 2;
  FileWriter writer(path, plan, std::move(header), power_of_two);
  SHARDKIT_RETURN_IF_ERROR(plan.hash_first
                               ? LayOutSafetensors(writer.header_).status()
                               : writer.Open());
  return writer;
}

FileWriter::FileWriter(std::string path, const FilePlan& plan,
                       SafetensorsHeader header, int64_t buffer_bytes)
    : path_(std::move(path)),
      mode_(plan.mode),
      hash_first_(plan.hash_first),
      header_(std::move(header)),
      block_bytes_(plan.block_bytes),
      checksums_(plan.block_bytes),
      buffer_bytes_(buffer_bytes),
      buffer_(new char[buffer_bytes]) {}

absl::Status FileWriter::Open() {
  SHARDKIT_ASSIGN_OR_RETURN(const std::string start,
                            LayOutSafetensors(header_));
  const auto start_bytes = static_cast<int64_t>(start.size());
  const int64_t data_bytes = entries().empty() ? 0 : entries().back().end;
  SHARDKIT_ASSIGN_OR_RETURN(
      AtomicFile file,
      AtomicFile::Create(path_, mode_, start_bytes + data_bytes));
  return file_.emplace(std::move(file)).Append(start.data(), start_bytes);
}

absl::Status FileWriter::EndHashing() {
  header_.metadata[kChecksumsKey] = checksums_.digits();
  checksums_ = BlockChecksums(block_bytes_);
  used_ = 0;
  return Open();
}

// Each write ends at a multiple of the buffer's size in the file, and its
// checksums are taken while it is in the processor's cache.
absl::Status FileWriter::Append(const ConstTensorView& view) {
  if (view.device().is_cuda()) {
    return ReadFromDevice(
        view, [&](const std::byte* data, int64_t size) -> absl::Status {
          SHARDKIT_ASSIGN_OR_RETURN(
              const auto chunk,
              ConstTensorView::Create(data, DType::kU8, {size}));
          return Append(chunk);
        });
  }
  const ByteView bytes(view);
  const auto* run = reinterpret_cast<const char*>(bytes.contiguous());
  for (int64_t done = 0; done < bytes.size();) {
    const int64_t position = (file_ ? file_->size() : 0) + used_;
    const int64_t room = buffer_bytes_ - position % buffer_bytes_;
    const int64_t count = std::min(bytes.size() - done, room);
    if (run != nullptr && count >= buffer_bytes_ / 8) {
      SHARDKIT_RETURN_IF_ERROR(Flush());
      Sum(run + done, count);
      if (file_) SHARDKIT_RETURN_IF_ERROR(file_->Append(run + done, count));
    } else {
      char* const out = buffer_.get() + used_;
      bytes.Pack(done, count, reinterpret_cast<std::byte*>(out));
      Sum(out, count);
      used_ += count;
      if (count == room) SHARDKIT_RETURN_IF_ERROR(Flush());
    }
    done += count;
  }
  return absl::OkStatus();
}

void FileWriter::Sum(const char* data, int64_t count) {
  if (block_bytes_ > 0) checksums_.Append(absl::string_view(data, count));
}

absl::Status FileWriter::Flush() {
  const int64_t count = std::exchange(used_, 0);
  return file_ ? file_->Append(buffer_.get(), count) : absl::OkStatus();
}

absl::StatusOr<Manifest::File> FileWriter::Commit() {
  SHARDKIT_RETURN_IF_ERROR(Flush());
  if (hash_first_ && header_.metadata[kChecksumsKey] != checksums_.digits()) {
    return absl::FailedPreconditionError(
        "the tensors changed while they were being saved");
  }
  const bool rewrites = block_bytes_ > 0 && !hash_first_;
  if (rewrites) header_.metadata[kChecksumsKey] = checksums_.digits();
  SHARDKIT_ASSIGN_OR_RETURN(const std::string start,
                            LayOutSafetensors(header_));
  if (rewrites) {
    SHARDKIT_RETURN_IF_ERROR(
        file_->Overwrite(0, start.data(), static_cast<int64_t>(start.size())));
  }
  Manifest::File written = {file_->size(), Checksum(start)};
  SHARDKIT_RETURN_IF_ERROR(file_->Commit());
  return written;
}

absl::Status AppendShards(FileWriter& writer, const FilePlan& plan,
                          ShardSource source) {
  for (const SafetensorsEntry& entry : writer.entries()) {
    SHARDKIT_RETURN_IF_ERROR(source(
        entry.name, plan.shards.at(entry.name).box,
        [&](const ConstTensorView& view) { return writer.Append(view); }));
    writer.EndShard();
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest::File> WriteFile(const std::string& path,
                                         const FilePlan& plan,
                                         ShardSource source) {
  SHARDKIT_ASSIGN_OR_RETURN(FileWriter writer, FileWriter::Create(path, plan));
  SHARDKIT_RETURN_IF_ERROR(AppendShards(writer, plan, source));
  return writer.Commit();
}

}  // namespace shardkit::internal
