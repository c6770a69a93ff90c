// Writes a header; see header.h.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"

namespace shardkit::internal {
namespace {

// Leaves room for the header in a 64-bit file offset.
constexpr int64_t kMaxDataBytes =
    std::numeric_limits<int64_t>::max() - 2 * kMaxSafetensorsJsonBytes;

absl::Status AppendString(absl::string_view text, std::string& json) {
  if (!IsUtf8(text)) return Invalid(Quote(text), " is not valid UTF-8");
  json += QuoteJson(text);
  return absl::OkStatus();
}

absl::Status AppendKey(absl::string_view key, std::string& json) {
  if (json.back() != '{') json += ',';
  SHARDKIT_RETURN_IF_ERROR(AppendString(key, json));
  json += ':';
  return absl::OkStatus();
}

absl::Status AppendMetadata(const std::map<std::string, std::string>& metadata,
                            std::string& json) {
  json += "\"__metadata__\":{";
  for (const auto& [key, value] : metadata) {
    SHARDKIT_RETURN_IF_ERROR(AppendKey(key, json));
    SHARDKIT_RETURN_IF_ERROR(AppendString(value, json));
  }
  json += '}';
  return absl::OkStatus();
}

// Places the tensor's data at `begin`.
absl::Status AppendTensor(SafetensorsEntry& tensor, int64_t begin,
                          std::string& json) {
  if (tensor.name == "__metadata__") {
    return Invalid("safetensors reserves that name");
  }
  if (tensor.dtype == DType::kC128) {
    return Invalid("safetensors has no C128 dtype");
  }
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t bytes,
                            ByteSize(tensor.dtype, tensor.shape));
  if (bytes > kMaxDataBytes - begin) {
    return Invalid("the file's size would overflow 64 bits");
  }
  tensor.begin = begin;
  tensor.end = begin + bytes;
  SHARDKIT_RETURN_IF_ERROR(AppendKey(tensor.name, json));
  absl::StrAppend(&json, R"({"dtype":")", DTypeName(tensor.dtype),
                  R"(","shape":[)", absl::StrJoin(tensor.shape.dims(), ","),
                  R"(],"data_offsets":[)", tensor.begin, ",", tensor.end, "]}");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> LayOutSafetensors(SafetensorsHeader& header) {
  std::sort(header.tensors.begin(), header.tensors.end(), StoredBefore());
  std::string bytes(kSafetensorsLengthBytes, '\0');
  bytes += '{';
  if (!header.metadata.empty()) {
    SHARDKIT_RETURN_IF_ERROR(
        Annotate(AppendMetadata(header.metadata, bytes), "metadata"));
  }
  int64_t end = 0;
  for (SafetensorsEntry& tensor : header.tensors) {
    const absl::Status status = AppendTensor(tensor, end, bytes);
    if (!status.ok()) return Annotate(status, "tensor ", Quote(tensor.name));
    end = tensor.end;
  }
  bytes += '}';
  bytes.resize((bytes.size() + 7) / 8 * 8, ' ');

  uint64_t length = bytes.size() - kSafetensorsLengthBytes;
  if (length > kMaxSafetensorsJsonBytes) {
    return Invalid("the header would take ", length,
                   " bytes, over the limit of ", kMaxSafetensorsJsonBytes);
  }
  for (int i = 0; i < kSafetensorsLengthBytes; ++i, length >>= 8U) {
    bytes[i] = static_cast<char>(length & 0xFFU);
  }
  return bytes;
}

}  // namespace shardkit::internal
