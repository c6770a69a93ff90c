#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_INPUT_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_INPUT_H_

#include <cstddef>
#include <iterator>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

// An iterator over JSON text that shows each run of white space outside strings
// as one space, and a malformed string only from its first fault on.
//
// The JSON library remembers all that it has read since the start of the last
// string or number, and copies it several times into an error, with eight bytes
// for each line break. Fed a large file directly, it can take gigabytes to
// refuse it.
class JsonInput {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  explicit JsonInput(absl::string_view text) : rest_(text) {}
  static JsonInput End() { return JsonInput(""); }

  // Turns a count of characters that the library has read into bytes of `text`.
  static size_t BytesBefore(absl::string_view text, size_t count) {
    JsonInput input(text);
    for (; count > 0 && input != End(); --count) ++input;
    // The library counts the end of the text as a character.
    return count > 0 ? text.size() + count : text.size() - input.rest_.size();
  }

  char operator*() const { return AtSpace() ? ' ' : rest_[hidden_]; }

  JsonInput& operator++() {
    if (AtSpace()) {
      while (!rest_.empty() && AtSpace()) rest_.remove_prefix(1);
      return *this;
    }
    const char c = rest_[hidden_];
    rest_.remove_prefix(hidden_ + 1);
    const bool quote = c == '"' && !escaped_;
    if (quote) in_string_ = !in_string_;
    escaped_ = c == '\\' && !escaped_;
    hidden_ = quote && in_string_ ? BytesBeforeFault(rest_) : 0;
    return *this;
  }

  bool operator==(const JsonInput& other) const {
    return rest_.size() - hidden_ == other.rest_.size() - other.hidden_;
  }
  bool operator!=(const JsonInput& other) const { return !(*this == other); }

 private:
  // `text` follows an opening quote. Returns 0 if the string is well formed.
  static size_t BytesBeforeFault(absl::string_view text);

  bool AtSpace() const {
    const char c = rest_.front();
    return !in_string_ && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
  }

  absl::string_view rest_;
  size_t hidden_ = 0;  // Bytes at the start of `rest_` that are skipped.
  bool in_string_ = false;
  bool escaped_ = false;  // By a backslash just before.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_INPUT_H_
