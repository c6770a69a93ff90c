#ifndef SHARDKIT_BASE_TEXT_QUOTING_H_
#define SHARDKIT_BASE_TEXT_QUOTING_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace shardkit::internal {

// Whether `text` is valid UTF-8, which has no overlong forms, surrogates or
// anything above U+10FFFF.
bool IsUtf8(absl::string_view text);

// Makes text from a file safe to show on a terminal. The bytes of invalid UTF-8
// and of characters that cannot be seen (controls, zero-width and direction
// marks, blanks other than the space) become \xNN. A backslash is doubled, and
// whatever follows the first `limit` bytes or so becomes "...".
std::string Escape(absl::string_view text, size_t limit = 1024);

// Escape, in double quotes.
std::string Quote(absl::string_view text);

// Each quoted, with commas between.
std::string QuoteAll(absl::Span<const std::string> texts);

// The same for the first 50, with a count of the rest.
std::string QuoteSome(absl::Span<const std::string> texts);

// A JSON string, with the same invisible characters as \uXXXX. A byte that is
// not UTF-8 becomes U+FFFD.
std::string QuoteJson(absl::string_view text);

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_TEXT_QUOTING_H_
