#include "shardkit/shard/checkpoint/format/shardkit/save_links.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"

namespace shardkit::internal {

std::optional<std::string> SwitchedTarget(const std::string& directory,
                                          const std::string& name) {
  std::error_code error;
  std::string target = std::filesystem::read_symlink(directory + name, error);
  const size_t slash = target.find('/');
  if (!absl::StartsWith(target, kSavePrefix) || slash == std::string::npos ||
      target.substr(slash) != "/current/" + name) {
    return std::nullopt;
  }
  return target;
}

bool IsStandIn(const std::string& directory, const std::string& name) {
  const std::optional<std::string> target = SwitchedTarget(directory, name);
  if (!target) return false;
  struct stat info = {};
  if (lstat((directory + *target).c_str(), &info) == 0)
    return S_ISLNK(info.st_mode);
  // The file may have moved to its name since the link was read.
  return errno == ENOENT && SwitchedTarget(directory, name).has_value();
}

}  // namespace shardkit::internal
