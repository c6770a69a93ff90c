#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_HEADER_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_HEADER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

// A safetensors file is a little-endian 64-bit length, that many bytes of JSON,
// and the tensors' data. Nothing here touches a file, or names one in an error.

namespace shardkit::internal {

inline constexpr int64_t kSafetensorsLengthBytes = 8;
inline constexpr int64_t kSafetensorsSniffBytes = 64;
inline constexpr int64_t kMaxSafetensorsJsonBytes = 100'000'000;
inline constexpr int kMaxSafetensorsJsonDepth = 64;

struct SafetensorsEntry {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  // The tensor's bytes, counted from the end of the JSON.
  int64_t begin = 0;
  int64_t end = 0;
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> tensors;  // In the order of their data.
  std::map<std::string, std::string> metadata;
};

// Returns the length of the JSON, given a file's first kSafetensorsSniffBytes,
// or all of a shorter one. Returns InvalidArgument if they show it to be in
// another format, and DataLoss if the length exceeds the file or the limit.
absl::StatusOr<int64_t> ParseSafetensorsLength(absl::string_view start,
                                               int64_t file_size);

// Returns DataLoss unless the JSON is well formed, no name repeats, each byte
// range fits its dtype and shape, and the ranges tile `data_size` bytes.
// Unknown fields of a tensor are ignored.
absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(absl::string_view json,
                                                         int64_t data_size);

// The order of the tensors in a file that we write: the widest dtype first, so
// that all are aligned, and then by name.
struct StoredBefore {
  template <typename Entry>
  bool operator()(const Entry& a, const Entry& b) const {
    const int wider_by = BitWidth(a.dtype) - BitWidth(b.dtype);
    return wider_by == 0 ? a.name < b.name : wider_by > 0;
  }
};

// Puts the tensors in that order, and sets their byte ranges. Then returns all
// that precedes the data: the length, and the JSON padded to a multiple of 8
// bytes. The names must be distinct.
// Returns InvalidArgument for anything that the format cannot hold.
absl::StatusOr<std::string> LayOutSafetensors(SafetensorsHeader& header);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_HEADER_H_
