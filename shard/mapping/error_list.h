#ifndef SHARDKIT_SHARD_MAPPING_ERROR_LIST_H_
#define SHARDKIT_SHARD_MAPPING_ERROR_LIST_H_

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

// Collects what is wrong with a mapping, to report it all at once. It only
// counts what exceeds its limits, so that one mistake in a rule for thousands
// of tensors does not hide the others.
class MappingErrors {
 public:
  static constexpr int kNoRule = -1;

  // `rule` counts from 0.
  template <typename... Parts>
  void Add(int rule, const Parts&... parts) {
    AddText(rule, absl::StrCat(parts...));
  }

  // Adds an error that is InvalidArgument, and throws std::bad_alloc for one
  // that is ResourceExhausted. Returns whether `status` is OK.
  bool Check(int rule, const absl::Status& status);

  bool Has(int rule) const { return by_rule_.count(rule) > 0; }

  // OK, or InvalidArgument with a line for each error.
  absl::Status ToStatus() const;

 private:
  static constexpr size_t kMaxForRule = 200;
  static constexpr size_t kMaxListed = 2000;

  void AddText(int rule, std::string text);

  std::map<int, std::vector<std::string>> by_rule_;
  size_t count_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_ERROR_LIST_H_
