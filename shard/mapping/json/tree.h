#ifndef SHARDKIT_SHARD_MAPPING_JSON_TREE_H_
#define SHARDKIT_SHARD_MAPPING_JSON_TREE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

inline constexpr int64_t kMaxMappingFileBytes = 32 << 20;

// A JSON value. The library's own tree keeps one of two equal keys in silence,
// and allocates in its destructor.
struct JsonNode {
  enum Kind { kNull, kInteger, kString, kList, kObject, kOther };

  // The member of an object, or null.
  const JsonNode* Find(absl::string_view name) const;

  // For messages, as in `the string "a"` or `a list`.
  std::string Describe() const;

  Kind kind = kNull;
  int64_t integer = 0;
  std::string text;  // Of a string, or the spelling of anything else.
  std::string key;   // If it is a member of an object.
  std::vector<JsonNode> children;
};

// Returns InvalidArgument, with the line and column, unless `text` is a JSON
// object within the limits and without a repeated key. It may start with a byte
// order mark.
absl::StatusOr<JsonNode> ParseJsonObject(absl::string_view text);

// Errors do not name the file.
absl::StatusOr<std::string> ReadJsonText(const std::string& path);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_JSON_TREE_H_
