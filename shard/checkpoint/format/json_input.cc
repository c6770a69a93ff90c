#include "shardkit/shard/checkpoint/format/json_input.h"

#include <charconv>
#include <cstddef>
#include <cstdint>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {
namespace {

constexpr size_t kUnicodeEscapeBytes = 6;

// The number in the \uXXXX that `text` starts with, or -1.
int UnicodeEscapeAt(absl::string_view text) {
  if (text.size() < kUnicodeEscapeBytes || !absl::StartsWith(text, "\\u")) {
    return -1;
  }
  const char* const end = text.data() + kUnicodeEscapeBytes;
  uint16_t code = 0;
  return std::from_chars(text.data() + 2, end, code, 16).ptr == end ? code : -1;
}

// The length of the escape that `text` starts with, or 0 if it is malformed.
size_t EscapeBytesAt(absl::string_view text) {
  if (text.size() > 1 && absl::StrContains("\"\\/bfnrt", text[1])) return 2;
  const int code = UnicodeEscapeAt(text);
  if (code < 0) return 0;
  if (code < 0xD800 || code > 0xDFFF) return kUnicodeEscapeBytes;
  // UTF-16 surrogates must come in pairs.
  const int next = UnicodeEscapeAt(text.substr(kUnicodeEscapeBytes));
  const bool pair = code < 0xDC00 && next >= 0xDC00 && next <= 0xDFFF;
  return pair ? 2 * kUnicodeEscapeBytes : 0;
}

// The same for any one character of a string.
size_t CharacterBytesAt(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead == '\\') return EscapeBytesAt(text);
  if (lead < 0x80) return lead < 0x20 ? 0 : 1;
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  return IsUtf8(text.substr(0, bytes)) ? bytes : 0;
}

}  // namespace

size_t JsonInput::BytesBeforeFault(absl::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (text[at] == '"') return 0;
    const size_t bytes = CharacterBytesAt(text.substr(at));
    if (bytes == 0) break;
    at += bytes;
  }
  return at;
}

}  // namespace shardkit::internal
