#include "shardkit/base/text/quoting.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <utility>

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

// Characters that a terminal acts on, that reorder text, or that are drawn as
// nothing or as a blank: Unicode's controls, format characters, separators
// other than the plain space, and default-ignorable code points.
bool IsUnprintable(uint32_t code) {
  if (code < 0x7F) return code < 0x20;
  constexpr std::pair<uint32_t, uint32_t> kRanges[] = {
      {0x7F, 0xA0},       {0xAD, 0xAD},       {0x34F, 0x34F},
      {0x600, 0x605},     {0x61C, 0x61C},     {0x6DD, 0x6DD},
      {0x70F, 0x70F},     {0x890, 0x891},     {0x8E2, 0x8E2},
      {0x115F, 0x1160},   {0x1680, 0x1680},   {0x17B4, 0x17B5},
      {0x180B, 0x180F},   {0x2000, 0x200F},   {0x2028, 0x202F},
      {0x205F, 0x206F},   {0x2800, 0x2800},   {0x3000, 0x3000},
      {0x3164, 0x3164},   {0xFE00, 0xFE0F},   {0xFEFF, 0xFEFF},
      {0xFFA0, 0xFFA0},   {0xFFF0, 0xFFFB},   {0x110BD, 0x110BD},
      {0x110CD, 0x110CD}, {0x13430, 0x1343F}, {0x1BCA0, 0x1BCA3},
      {0x1D173, 0x1D17A}, {0xE0000, 0xE0FFF}};
  return std::any_of(std::begin(kRanges), std::end(kRanges),
                     [&](const auto& range) {
                       return code >= range.first && code <= range.second;
                     });
}

// JSON writes a character above U+FFFF as a pair of UTF-16 surrogates.
void AppendJsonEscape(uint32_t code, std::string& json) {
  if (code > 0xFFFF) {
    AppendJsonEscape(0xD800 + ((code - 0x10000) >> 10U), json);
    code = 0xDC00 + (code & 0x3FFU);
  }
  absl::StrAppend(&json, "\\u", absl::Hex(code, absl::kZeroPad4));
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
    if (next.bytes == 0 || IsUnprintable(next.code)) {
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

std::string QuoteAll(absl::Span<const std::string> texts) {
  std::string list;
  for (const std::string& text : texts) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", Quote(text));
  }
  return list;
}

std::string QuoteSome(absl::Span<const std::string> texts) {
  constexpr size_t kListed = 50;
  std::string list = QuoteAll(texts.subspan(0, kListed));
  if (texts.size() > kListed)
    absl::StrAppend(&list, " and ", texts.size() - kListed, " more");
  return list;
}

std::string QuoteJson(absl::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const Character next = Decode(text);
    if (next.bytes == 0) {
      json += "\\ufffd";
    } else if (IsUnprintable(next.code)) {
      AppendJsonEscape(next.code, json);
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
