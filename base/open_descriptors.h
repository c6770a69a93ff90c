#ifndef SHARDKIT_BASE_OPEN_DESCRIPTORS_H_
#define SHARDKIT_BASE_OPEN_DESCRIPTORS_H_

#include <dirent.h>

#include <memory>
#include <vector>

#include "absl/strings/numbers.h"

namespace shardkit::internal {

// This process's file descriptors, or none if /proc is missing. It avoids
// std::filesystem, whose iterators end the process if an allocation fails.
inline std::vector<int> OpenDescriptors() {
  const auto close = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close)> list(opendir("/proc/self/fd"),
                                                   close);
  std::vector<int> descriptors;
  if (list == nullptr) return descriptors;
  while (const dirent* entry = readdir(list.get())) {
    int fd = 0;
    if (absl::SimpleAtoi(entry->d_name, &fd) && fd != dirfd(list.get())) {
      descriptors.push_back(fd);
    }
  }
  return descriptors;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_OPEN_DESCRIPTORS_H_
