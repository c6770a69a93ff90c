#ifndef SHARDKIT_TOOLS_CLI_CHECKPOINT_TERMINAL_H_
#define SHARDKIT_TOOLS_CLI_CHECKPOINT_TERMINAL_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/tools/cli/command.h"

namespace shardkit::cli {

// As in "512 B" and "1.5 MiB".
std::string FormatBytes(int64_t bytes);

// "1 tensor", "2 tensors".
std::string FormatCount(int64_t count, absl::string_view noun);

// Of all its tensors.
int64_t TotalBytes(const Checkpoint& checkpoint);

// As in "2 tensors, 1.5 MiB".
std::string FormatContents(const Checkpoint& checkpoint);

// Rows of cells, in left-aligned columns.
using Table = std::vector<std::vector<std::string>>;
std::string FormatTable(const Table& rows, absl::string_view indent = "");

// Writes a command's result, and returns `exit_status` unless that fails.
int Print(const Command& command, absl::string_view text,
          int exit_status = kExitSuccess);

// Writes a line to standard error. It must be safe to print.
void Warn(const Command& command, absl::string_view warning);

// A bar with the throughput, on standard error if that is a terminal. It erases
// itself.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t total_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Advance(int64_t bytes);

 private:
  const bool visible_;
  const int64_t total_;
  int64_t done_ = 0;
  const std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point next_drawing_;
};

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CHECKPOINT_TERMINAL_H_
