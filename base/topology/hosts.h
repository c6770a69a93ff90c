#ifndef SHARDKIT_BASE_TOPOLOGY_HOSTS_H_
#define SHARDKIT_BASE_TOPOLOGY_HOSTS_H_

#include <vector>

#include "absl/types/span.h"

namespace shardkit::internal {

// Sorts some ranks, numbered from 0, by the hosts that they are on. The hosts
// are numbered in the order of their first ranks.
class Hosts {
 public:
  // `labels` has a number for each rank, which is equal for those of one host.
  explicit Hosts(absl::Span<const int> labels);

  int count() const { return static_cast<int>(ranks_.size()); }
  int Of(int rank) const { return host_of_[rank]; }
  const std::vector<int>& RanksOn(int host) const { return ranks_[host]; }

  // The rank of `host` that stands for it in a numbered task. They take turns.
  int Gateway(int host, int task) const {
    return ranks_[host][task % ranks_[host].size()];
  }

  // Whether there are several hosts, and some have several ranks. Only then can
  // it matter where a rank is.
  bool matter() const { return count() > 1 && ranks_.size() < host_of_.size(); }

  // Whether each host's ranks follow each other.
  bool consecutive() const;

 private:
  std::vector<int> host_of_;
  std::vector<std::vector<int>> ranks_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_TOPOLOGY_HOSTS_H_
