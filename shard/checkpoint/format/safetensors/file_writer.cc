#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tensor/kernels/byte_view.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kBufferBytes = 1 << 20;

// Writes in pieces that end at multiples of kBufferBytes in the file, gathering
// small and strided data, and takes checksums while a piece is in the cache.
class DataWriter {
 public:
  DataWriter(AtomicFile& file, BlockChecksums* checksums)
      : file_(file), checksums_(checksums), buffer_(new char[kBufferBytes]) {}

  absl::Status Append(const ConstTensorView& view) {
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
      const int64_t room = kBufferBytes - (file_.size() + used_) % kBufferBytes;
      const int64_t count = std::min(bytes.size() - done, room);
      if (run != nullptr && count >= kBufferBytes / 8) {
        SHARDKIT_RETURN_IF_ERROR(Flush());
        Sum(run + done, count);
        SHARDKIT_RETURN_IF_ERROR(file_.Append(run + done, count));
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

  absl::Status Flush() {
    return file_.Append(buffer_.get(), std::exchange(used_, 0));
  }

 private:
  void Sum(const char* data, int64_t count) {
    if (checksums_ != nullptr)
      checksums_->Append(absl::string_view(data, count));
  }

  AtomicFile& file_;
  BlockChecksums* checksums_;
  std::unique_ptr<char[]> buffer_;
  int64_t used_ = 0;
};

// Any checksums are zeros, which keep their place.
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

absl::StatusOr<Manifest::File> WriteFile(const std::string& path,
                                         const FilePlan& plan,
                                         ShardSource source) {
  SHARDKIT_ASSIGN_OR_RETURN(SafetensorsHeader header, DraftHeader(plan));
  SHARDKIT_ASSIGN_OR_RETURN(std::string start, LayOutSafetensors(header));
  const auto start_bytes = static_cast<int64_t>(start.size());
  SHARDKIT_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  SHARDKIT_RETURN_IF_ERROR(file.Append(start.data(), start_bytes));

  const bool checked = plan.block_bytes > 0;
  BlockChecksums checksums(plan.block_bytes);
  DataWriter writer(file, checked ? &checksums : nullptr);
  for (const SafetensorsEntry& entry : header.tensors) {
    SHARDKIT_RETURN_IF_ERROR(source(
        entry.name, plan.shards.at(entry.name).box,
        [&](const ConstTensorView& view) { return writer.Append(view); }));
    checksums.EndShard();
  }
  SHARDKIT_RETURN_IF_ERROR(writer.Flush());
  if (checked) {
    header.metadata[kChecksumsKey] = checksums.digits();
    SHARDKIT_ASSIGN_OR_RETURN(start, LayOutSafetensors(header));
    SHARDKIT_RETURN_IF_ERROR(file.Overwrite(0, start.data(), start_bytes));
  }
  SHARDKIT_RETURN_IF_ERROR(file.Commit());
  return Manifest::File{file.size(), Checksum(start)};
}

}  // namespace shardkit::internal
