#ifndef SHARDKIT_SHARD_CHECKPOINT_IO_QUOTING_H_
#define SHARDKIT_SHARD_CHECKPOINT_IO_QUOTING_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

// False for overlong forms, surrogates and anything above U+10FFFF too.
bool IsUtf8(absl::string_view text);

// Makes text from a file safe to show on a terminal. The bytes of control
// characters and of invalid UTF-8 become \xNN, a backslash is doubled, and
// whatever follows the first `limit` bytes or so becomes "...".
std::string Escape(absl::string_view text, size_t limit = 1024);

// Escape, in double quotes.
std::string Quote(absl::string_view text);

// A JSON string, with the same control characters as \uXXXX. A byte that is not
// UTF-8 becomes U+FFFD.
std::string QuoteJson(absl::string_view text);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_IO_QUOTING_H_
