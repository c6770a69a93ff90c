#include "shardkit/shard/checkpoint/io/quoting.h"

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace shardkit::internal {
namespace {

struct Character {
  uint32_t code = 0;
  size_t bytes = 0;  // 0 if the text does not start with a valid character.
};

Character Decode(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC0 || lead >= 0xF8) return {};
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < bytes) return {};
  uint32_t code = lead & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xC0U) != 0x80) return {};
    code = code << 6U | (next & 0x3FU);
  }
  constexpr uint32_t kLowest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kLowest[bytes] || code > 0x10FFFF || surrogate) return {};
  return {code, bytes};
}

// C0, DEL and C1; line separators; and the controls that reorder text.
bool IsControl(uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) ||
         (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

bool IsUtf8(absl::string_view text) {
  while (!text.empty()) {
    const size_t bytes = Decode(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string Escape(absl::string_view text, size_t limit) {
  std::string escaped;
  size_t at = 0;
  while (at < text.size() && at < limit) {
    const Character next = Decode(text.substr(at));
    if (next.bytes == 0 || IsControl(next.code)) {
      absl::StrAppend(
          &escaped, "\\x",
          absl::Hex(static_cast<uint8_t>(text[at++]), absl::kZeroPad2));
    } else {
      if (next.code == '\\') escaped += '\\';
      escaped.append(text.data() + at, next.bytes);
      at += next.bytes;
    }
  }
  if (at < text.size()) escaped += "...";
  return escaped;
}

std::string Quote(absl::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Escape(text), {{"\"", "\\\""}}),
                      "\"");
}

std::string QuoteJson(absl::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const Character next = Decode(text);
    if (next.bytes == 0) {
      json += "\\ufffd";
    } else if (IsControl(next.code)) {
      absl::StrAppend(&json, "\\u", absl::Hex(next.code, absl::kZeroPad4));
    } else {
      if (next.code == '"' || next.code == '\\') json += '\\';
      json.append(text.data(), next.bytes);
    }
    text.remove_prefix(next.bytes == 0 ? 1 : next.bytes);
  }
  json += '"';
  return json;
}

}  // namespace shardkit::internal
