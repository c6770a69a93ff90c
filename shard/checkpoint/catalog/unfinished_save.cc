#include "shardkit/shard/checkpoint/catalog/unfinished_save.h"

#include <unistd.h>

#include <cerrno>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

// Whether the file that commits a save has been written to its end. One that
// cannot be read is an error, since it may well be whole.
absl::StatusOr<bool> IsWrittenToItsEnd(const std::string& path) {
  absl::Status status;
  if (IsSafetensorsName(path)) {
    status = ReadFileHeader(path).status();
  } else {
    const absl::StatusOr<std::string> json = ReadSmallFile(path, kMaxJsonBytes);
    status = !json.ok() ? json.status()
                        : VisitJson(*json, [](JsonPath, const JsonValue&) {
                            return absl::OkStatus();
                          });
  }
  if (status.ok()) return true;
  if (absl::IsNotFound(status) || absl::IsDataLoss(status) ||
      absl::IsInvalidArgument(status)) {
    return false;
  }
  return status;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> UncommittedFiles(
    const std::string& directory, const std::string& save) {
  std::vector<std::string> found;
  const std::string list = absl::StrCat(save, "/", kInPlaceList);
  // A save by another user may keep its subdirectory to itself.
  if (access((directory + list).c_str(), R_OK) != 0) return found;
  const absl::StatusOr<std::string> text =
      ReadSmallFile(directory + list, kMaxJsonBytes);
  if (absl::IsNotFound(text.status())) return found;
  if (!text.ok()) return Annotate(text.status(), "file ", Quote(list));

  const std::vector<std::string> names = absl::StrSplit(*text, '\n');
  for (const std::string& name : names) {
    const std::string path = directory + name;
    if (!IsCheckpointName(name) || access(path.c_str(), F_OK) != 0) continue;
    if (name == names.front()) {
      const absl::StatusOr<bool> whole = IsWrittenToItsEnd(path);
      if (!whole.ok()) return Annotate(whole.status(), "file ", Quote(name));
      if (*whole) break;
    } else if (IsRankFile(name)) {
      // PyTorch may have saved here since, under the same names.
      const absl::StatusOr<FileHeader> file = ReadFileHeader(path);
      if (absl::IsResourceExhausted(file.status())) return file.status();
      if (file.ok() && file->header.metadata.count(kChecksumsKey) == 0)
        continue;
    }
    found.push_back(name);
  }
  return found;
}

}  // namespace shardkit::internal
