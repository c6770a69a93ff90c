#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_SAVE_LINKS_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_SAVE_LINKS_H_

#include <optional>
#include <string>

// What a save that is under way, or was killed, leaves in a directory: a hidden
// subdirectory, and symbolic links that lead through its "current" link, the
// switch, to the old files or the new. docs/saving.md has the steps.
// A `directory` here is empty or ends in a slash.
namespace shardkit::internal {

// The hidden subdirectory's name starts with this.
inline constexpr char kSavePrefix[] = ".shardkit-save-";

// The target of `name`, if it is a link through some save's switch.
std::optional<std::string> SwitchedTarget(const std::string& directory,
                                          const std::string& name);

// Whether `name` is such a link that only holds the place of a file which the
// current checkpoint does not have. Readers skip these.
bool IsStandIn(const std::string& directory, const std::string& name);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_SAVE_LINKS_H_
