#ifndef SHARDKIT_COLLECTIVES_RECORD_RECORD_DIRECTORY_H_
#define SHARDKIT_COLLECTIVES_RECORD_RECORD_DIRECTORY_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

// Where each process writes its last calls, as HOST-PID.json, and where it
// looks for requests to do so.
class RecordDirectory {
 public:
  // SHARDKIT_RECORDS, or else shardkit-UID in the directory for temporary
  // files.
  static RecordDirectory FromEnvironment();

  explicit RecordDirectory(std::string path, bool is_default = false);

  // It is empty if SHARDKIT_RECORDS is 0.
  const std::string& path() const { return path_; }

  // Asks every process that uses this directory to write its record.
  absl::Status Request() const;

  // Changes with each request. Allocates nothing.
  int64_t LatestRequest() const;

  // Replaces this process's record.
  absl::Status Write(absl::string_view json) const;

  // Removes records that are over a week old, if this is the default directory.
  void Prune() const;

 private:
  absl::Status Replace(const std::string& path, absl::string_view text) const;

  std::string path_;
  std::string request_path_;
  bool is_default_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RECORD_RECORD_DIRECTORY_H_
