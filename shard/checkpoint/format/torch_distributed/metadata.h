#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_DISTRIBUTED_METADATA_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_DISTRIBUTED_METADATA_H_

// The .metadata of PyTorch's distributed checkpoint. It is a pickle that gives,
// for each chunk of a tensor and for each other entry, a range of a .distcp
// file. That range is an archive as torch.save writes them.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// What the objects of its pickle may take: enough for about 7,000,000 chunks.
inline constexpr int64_t kMaxDcpMetadataMemory = int64_t{4} << 30;

struct DcpChunk {
  Box box;
  size_t file = 0;
  Interval archive = {};
};

struct DcpEntry {
  bool is_tensor = false;   // If not, it has one chunk, with a 0-d box.
  std::string unsupported;  // As for TorchTensor.
  DType dtype = DType::kF32;
  Shape shape;
  // Those that are not empty, in the order of their offsets. Each lies inside
  // the shape, but they may overlap or leave gaps.
  std::vector<DcpChunk> chunks;
};

struct DcpFile {
  std::string name;        // A path that stays inside the directory.
  int64_t bytes = 0;       // Where its last archive ends,
  std::string last_entry;  // and whose that is.
};

struct DcpMetadata {
  std::vector<DcpFile> files;
  std::map<std::string, DcpEntry, std::less<>> entries;
  std::string checksum;  // Of the pickle.
};

// Errors do not name the file. They are DataLoss for damage and past a limit,
// and Unimplemented for a later version or for ranges that are not archives.
absl::StatusOr<DcpMetadata> ReadDcpMetadata(const InputFile& file);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_DISTRIBUTED_METADATA_H_
