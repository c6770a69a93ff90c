#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_JOIN_FILES_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_JOIN_FILES_H_

// Makes a catalog of files that each say what they hold: safetensors files and
// those of torch.save. A `directory` is empty or ends in a slash.

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/catalog/catalog_builder.h"
#include "shardkit/shard/checkpoint/catalog/weights_name.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {

// The text of an index or a manifest. Errors do not name the file.
absl::StatusOr<std::string> ReadJsonFile(const std::string& path);

template <typename T>
absl::StatusOr<T> ParseJsonFile(const std::string& directory,
                                const std::string& name,
                                absl::StatusOr<T> (*parse)(absl::string_view)) {
  const absl::StatusOr<std::string> json = ReadJsonFile(directory + name);
  absl::StatusOr<T> parsed = json.ok() ? parse(*json) : json.status();
  if (parsed.ok()) return parsed;
  return Annotate(parsed.status(), "file ", Quote(name));
}

// Opens a file that the checkpoint needs, so its absence is DataLoss.
absl::StatusOr<InputFile> OpenNeededFile(const std::string& directory,
                                         const std::string& name);

// Adds a file of either kind, as its first bytes tell. The first leaves it to
// the caller to name the file in an error.
absl::Status AddOpenFile(CatalogBuilder& builder, const std::string& name,
                         const InputFile& file);
absl::Status AddNamedFile(CatalogBuilder& builder, const std::string& directory,
                          const std::string& name);

// Adds to the error for a `missing` file which tensor is incomplete without it.
absl::Status AddLostTensor(const absl::Status& missing, CatalogBuilder builder);

// With no index, only the names can show that a file is missing.
absl::StatusOr<Catalog> JoinFiles(const std::string& directory,
                                  const FileNames& files);

// Warns of those `names` in its directory that are weights in the same format
// but are not in the catalog, unless they are plainly another variant. `why`
// says how the catalog's files were chosen.
void WarnOfOtherWeights(const FileNames& names, absl::string_view why,
                        Catalog& catalog);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_JOIN_FILES_H_
