#include "shardkit/shard/mapping/error_list.h"

#include <new>
#include <utility>

namespace shardkit::internal {

bool MappingErrors::Check(int rule, const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) throw std::bad_alloc();
  if (!status.ok()) Add(rule, status.message());
  return status.ok();
}

void MappingErrors::AddText(int rule, std::string text) {
  ++count_;
  std::vector<std::string>& texts = by_rule_[rule];
  if (texts.size() < kMaxForRule) texts.push_back(std::move(text));
}

absl::Status MappingErrors::ToStatus() const {
  if (count_ == 0) return absl::OkStatus();
  std::string message = absl::StrCat("the mapping has ", count_,
                                     count_ == 1 ? " error:" : " errors:");
  size_t listed = 0;
  for (const auto& [rule, texts] : by_rule_) {
    if (listed >= kMaxListed) break;
    for (const std::string& text : texts) {
      absl::StrAppend(
          &message, "\n  ",
          rule == kNoRule ? "" : absl::StrCat("rule ", rule + 1, ": "), text);
    }
    listed += texts.size();
  }
  if (listed < count_) {
    absl::StrAppend(&message, "\n  and ", count_ - listed, " more");
  }
  return absl::InvalidArgumentError(message);
}

}  // namespace shardkit::internal
