#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_INPUT_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_INPUT_H_

#include <cstddef>
#include <iterator>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

// An iterator over JSON text that shows each run of white space outside strings
// as one space.
//
// The JSON library remembers all that it has read since the last string or
// number, and quotes it in an error with eight bytes for each line break. Fed
// a large file of blank lines directly, it takes gigabytes to refuse it.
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
    return text.size() - input.rest_.size() + count;
  }

  char operator*() const { return AtSpace() ? ' ' : rest_.front(); }

  JsonInput& operator++() {
    if (AtSpace()) {
      while (!rest_.empty() && AtSpace()) rest_.remove_prefix(1);
      return *this;
    }
    if (rest_.front() == '"' && !escaped_) in_string_ = !in_string_;
    escaped_ = rest_.front() == '\\' && !escaped_;
    rest_.remove_prefix(1);
    return *this;
  }

  bool operator==(const JsonInput& other) const {
    return rest_.size() == other.rest_.size();
  }
  bool operator!=(const JsonInput& other) const { return !(*this == other); }

 private:
  bool AtSpace() const {
    const char c = rest_.front();
    return !in_string_ && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
  }

  absl::string_view rest_;
  bool in_string_ = false;
  bool escaped_ = false;  // By a backslash just before.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_JSON_INPUT_H_
