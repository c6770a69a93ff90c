#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_CATALOG_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_CATALOG_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/plain_value.h"
#include "shardkit/shard/spec/box_index.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

struct StoredFile {
  std::string name;  // Relative to the catalog's directory.
  FileStamp stamp;
  std::string header_checksum;
  std::string checksums;  // Of its blocks, if the catalog has `block_bytes`.
};

// A box of a tensor that lies in one file. Only ShardReader and BlockReader
// should need more of it than `box`, `file` and `bytes`.
struct StoredShard {
  Box box;
  size_t file = 0;
  int64_t position = 0;     // From the start of the file.
  int64_t bytes = 0;        // Of the box's elements.
  int64_t first_block = 0;  // Its first checksum's place in the file's list.
  Dims strides = {};        // In elements. Empty if it is stored row-major.
  // If not 0, what starts at `position` is a torch.save archive of this size.
  // That says where in it the elements are, and with which strides.
  int64_t archive_bytes = 0;
};

// A tensor, and the shards that together hold each of its elements once.
struct StoredTensor {
  StoredTensor() = default;
  StoredTensor(const StoredTensor&) = delete;  // The index points to `shards`.
  StoredTensor& operator=(const StoredTensor&) = delete;

  DType dtype = DType::kF32;
  Shape shape;
  int64_t bytes = 0;
  std::vector<StoredShard> shards;  // Empty ones included.
  std::optional<BoxIndex> index;
};

// Where every byte of a checkpoint is.
struct Catalog {
  std::string PathOf(size_t file) const { return directory + files[file].name; }
  // The name must be in `tensors` or in `hidden`.
  const StoredTensor& TensorNamed(const std::string& name) const {
    const auto found = tensors.find(name);
    return found != tensors.end() ? found->second : hidden.at(name);
  }

  std::string directory;    // Empty, or ends in a slash.
  int64_t block_bytes = 0;  // 0 if there are no checksums.
  int64_t total_bytes = 0;
  std::vector<StoredFile> files;
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, StoredTensor>
      hidden;  // Shardkit's own, not the user's.
  // The files' metadata, except for reserved keys and for any key that has
  // different values in two files.
  std::map<std::string, std::string> metadata;
  // The reserved keys, less each file's checksums and offsets. Each has its
  // value in the first file that has the key.
  std::map<std::string, std::string> reserved;
  std::map<std::string, PlainValue> values;
  // Tensors that are stored but cannot be read, each with the reason, as in "a
  // sparse tensor". They are not in `tensors`, and a warning names them.
  std::map<std::string, std::string> unsupported;
  std::vector<std::string> warnings;
};

// Whether the format itself uses this key of a file's metadata.
bool IsReservedKey(const std::string& key);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_CATALOG_H_
