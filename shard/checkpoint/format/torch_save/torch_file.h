#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_TORCH_FILE_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_TORCH_FILE_H_

// What torch.save writes: a zip archive of a pickle and its storages or, in the
// legacy format, pickles and then storages. Nothing here reads a tensor's data.
//
// Errors do not name the file. They are DataLoss for damage and past a limit,
// InvalidArgument for another kind of zip, and Unimplemented for TorchScript,
// compressed records and big-endian data.

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/file_part.h"
#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/shard/checkpoint/format/torch_save/state.h"
#include "shardkit/shard/checkpoint/format/torch_save/tensors.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {

// What the objects of its pickle may take: enough for about 700,000 tensors.
inline constexpr int64_t kMaxTorchPickleMemory = 256 << 20;

// Goes by the file's first bytes.
absl::StatusOr<bool> IsTorchFile(const InputFile& file);

struct TorchFile {
  TorchState state;
  // Of the pickle, and of the zip's directory with its CRCs.
  std::string checksum;
};

// See ListTorchState for the last two arguments.
absl::StatusOr<TorchFile> ReadTorchFile(
    FilePart part, const std::optional<std::string>& root_name,
    VisitBudget& budget);

// Reads a zip archive that holds one bare tensor.
absl::StatusOr<TorchTensor> ReadTorchChunk(FilePart part);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_TORCH_FILE_H_
