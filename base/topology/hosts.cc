#include "shardkit/base/topology/hosts.h"

#include <algorithm>
#include <map>

namespace shardkit::internal {

Hosts::Hosts(absl::Span<const int> labels) {
  std::map<int, int> numbers;
  for (const int label : labels) {
    const auto [entry, is_new] = numbers.try_emplace(label, count());
    if (is_new) ranks_.emplace_back();
    ranks_[entry->second].push_back(static_cast<int>(host_of_.size()));
    host_of_.push_back(entry->second);
  }
}

bool Hosts::consecutive() const {
  return std::is_sorted(host_of_.begin(), host_of_.end());
}

}  // namespace shardkit::internal
