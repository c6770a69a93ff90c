#ifndef SHARDKIT_SHARD_MAPPING_PATTERN_H_
#define SHARDKIT_SHARD_MAPPING_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

inline constexpr size_t kMaxPatternBytes = 4096;
inline constexpr size_t kMaxPlaceholders = 16;

// The text of each of a rule's placeholders, or "" where it has none.
using Captures = std::vector<std::string>;

// A tensor's name with placeholders, as in "layers.{n}.{rest*}".
class NamePattern {
 public:
  // Placeholders are numbered by their place in `placeholders`, which a rule's
  // patterns share. New ones are added to it.
  static absl::StatusOr<NamePattern> Parse(
      absl::string_view text, std::vector<std::string>& placeholders);

  // Bit i is set if it has placeholder number i.
  uint32_t placeholders() const { return placeholders_; }

  // The text before the first placeholder and after the last. Both are the
  // whole name if it has none.
  const std::string& prefix() const { return literals_.front(); }
  const std::string& suffix() const { return literals_.back(); }

  // Sets this pattern's `captures` if `name` matches, with text that `accept`
  // allows for each placeholder. Takes linear time. Returns an error if
  // repeated or restricted placeholders would need a longer search.
  using Accept = absl::FunctionRef<bool(int placeholder, absl::string_view)>;
  absl::StatusOr<bool> Match(absl::string_view name, Accept accept,
                             Captures& captures) const;

  std::string Substitute(const Captures& captures) const;

 private:
  class Search;

  struct Slot {
    int placeholder;
    bool takes_dots;
    bool repeats;  // An earlier slot has the same placeholder.
  };

  // Slot i lies between literals i and i + 1.
  std::vector<std::string> literals_ = {""};
  std::vector<Slot> slots_;
  uint32_t placeholders_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_PATTERN_H_
