#ifndef SHARDKIT_TOOLS_CLI_CALLS_RECORDS_H_
#define SHARDKIT_TOOLS_CLI_CALLS_RECORDS_H_

// The files that collectives/record writes. Every text is made safe to print.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shardkit::cli {

inline constexpr int64_t kMaxRecordBytes = 256 << 20;

struct RecordedCall {
  int64_t number = 0;
  int64_t repeats = 0;  // How many like it came just before it.
  std::string operation;
  std::string about;
  std::string digest;
  int64_t bytes = 0;
  std::optional<int> peer;
  bool sends = false;
  bool background = false;  // It was started, and nobody waits for it.
  double age = 0;           // In seconds, when the record was written.
  std::string outcome;      // The name of a status code, or "none".
};

// Ranks are those of the group's job. A process may be in several jobs.
struct RecordedGroup {
  std::string job;
  std::string id;
  std::string name;
  std::string error;  // That has ended it.
  int rank = 0;
  int size = 0;
  std::vector<int> members;  // Empty if they run from 0.
  std::vector<RecordedCall> calls;
};

struct Record {
  std::string host;
  int64_t pid = 0;
  double time = 0;                    // Since 1970.
  std::vector<RecordedGroup> groups;  // Not empty.
};

// Returns DataLoss for anything else.
absl::StatusOr<Record> ParseRecord(absl::string_view text);

// Sorts records into jobs, the latest first.
std::vector<std::vector<Record>> SortIntoJobs(std::vector<Record> records);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CALLS_RECORDS_H_
