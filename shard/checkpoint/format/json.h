#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_H_

#include <cstdint>
#include <string>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

inline constexpr int64_t kMaxJsonBytes = 100'000'000;
inline constexpr int kMaxJsonDepth = 64;

struct JsonObject {};
struct JsonOther {};

// Integers are from 0 to 2^63 - 1, and Dims are up to Shape::kMaxDims of them.
using JsonValue =
    std::variant<JsonOther, JsonObject, std::string, int64_t, Dims>;

// The keys that lead to a value.
using JsonPath = absl::Span<const std::string>;

// Calls `visit` for each member of a JSON object and of the objects within it,
// though not inside arrays, and stops at its first error. Builds no tree.
// Returns DataLoss for malformed JSON, a repeated key or deep nesting.
absl::Status VisitJson(
    absl::string_view text,
    absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)> visit);

// The part of the JSON library's message that a user needs, safe to print.
std::string JsonErrorCause(absl::string_view message);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_H_
