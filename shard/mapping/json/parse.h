#ifndef SHARDKIT_SHARD_MAPPING_JSON_PARSE_H_
#define SHARDKIT_SHARD_MAPPING_JSON_PARSE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/mapping.h"

namespace shardkit::internal {

// As Mapping::FromJson and FromFile, but these fail only for what is not a JSON
// object. Other errors stay in the mapping, and lowering it lists them together
// with those that depend on the tensors.
absl::StatusOr<Mapping> ParseMapping(absl::string_view text);
absl::StatusOr<Mapping> ReadMappingFile(const std::string& path);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_JSON_PARSE_H_
