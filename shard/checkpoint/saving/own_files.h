#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_OWN_FILES_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_OWN_FILES_H_

#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/saving/gather_rounds.h"
#include "shardkit/shard/checkpoint/saving/save_source.h"

namespace shardkit::internal {

// The files that one rank writes in a save. Either the rank holds all the data
// of a file, or the file is gathered. Nothing here communicates.
class OwnFiles {
 public:
  explicit OwnFiles(const SaveSource& source) : source_(source) {}

  void Add(const std::string& name, FilePlan plan, bool gathered);

  // `directory` ends in a slash. For `hash_first`, see FilePlan.
  void SetDirectory(std::string directory, bool hash_first);

  // Takes a round's slabs of a gathered file, in the first pass or the last.
  absl::Status Append(const GatherRounds::Turn& turn,
                      absl::Span<const TensorView> slabs, bool hashing);

  // Creates the other files, with only their headers. If there are very many,
  // it leaves some for later.
  absl::Status BeginHeld();
  absl::Status WriteHeld();

  const std::map<std::string, Manifest::File>& written() const {
    return written_;
  }

 private:
  struct File {
    FilePlan plan;
    bool gathered = false;
    std::optional<FileWriter> writer;
  };

  // Does nothing to a file that has been begun.
  absl::Status Begin(const std::string& name, File& file);
  absl::Status AppendHeld(File& file) const;
  absl::Status Finish(const std::string& name, File& file);

  const SaveSource& source_;
  std::string directory_;
  std::map<std::string, File> files_;
  std::map<std::string, Manifest::File> written_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_OWN_FILES_H_
