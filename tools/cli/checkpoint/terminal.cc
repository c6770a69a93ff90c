#include "shardkit/tools/cli/checkpoint/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace shardkit::cli {
namespace {

constexpr char kEraseLine[] = "\r\x1b[K";

// Counts the characters of UTF-8.
size_t Width(const std::string& text) {
  return std::count_if(text.begin(), text.end(),
                       [](unsigned char c) { return (c & 0xC0U) != 0x80; });
}

}  // namespace

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const char* unit = "KMGTPE";
  for (; bytes >= 1 << 20; bytes /= 1024) ++unit;
  const double amount = static_cast<double>(bytes) / 1024;
  return absl::StrFormat("%.1f %ciB", amount, *unit);
}

std::string FormatCount(int64_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

int64_t TotalBytes(const Checkpoint& checkpoint) {
  int64_t total = 0;
  // Opening the checkpoint has checked that no size overflows.
  for (const auto& [name, type] : checkpoint.tensors()) {
    total += *ByteSize(type.dtype, type.shape);
  }
  return total;
}

std::string FormatContents(const Checkpoint& checkpoint) {
  const auto count = static_cast<int64_t>(checkpoint.tensors().size());
  return absl::StrCat(FormatCount(count, "tensor"), ", ",
                      FormatBytes(TotalBytes(checkpoint)));
}

std::string FormatTable(const Table& rows, absl::string_view indent) {
  // One very long cell does not push all the other rows out.
  constexpr size_t kWidest = 80;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      if (Width(row[i]) <= kWidest)
        widths[i] = std::max(widths[i], Width(row[i]));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    absl::StrAppend(&text, indent);
    for (size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size())
        text.append(2 + widths[i] - std::min(widths[i], Width(row[i])), ' ');
    }
    text += '\n';
  }
  return text;
}

int Print(const Command& command, absl::string_view text, int exit_status) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
      std::fflush(stdout) == 0) {
    return exit_status;
  }
  return Failure(command, absl::ErrnoToStatus(errno, "cannot print"));
}

void Warn(const Command& command, absl::string_view warning) {
  absl::FPrintF(stderr, "shardkit %s: warning: %s\n", command.name, warning);
}

ProgressBar::ProgressBar(int64_t total_bytes)
    : visible_(total_bytes > 0 && isatty(STDERR_FILENO) == 1),
      total_(total_bytes) {}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::Advance(int64_t bytes) {
  done_ += bytes;
  if (!visible_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_drawing_ && done_ < total_) return;
  next_drawing_ = now + std::chrono::milliseconds(100);
  constexpr int kCells = 30;
  const double part = static_cast<double>(done_) / static_cast<double>(total_);
  const double seconds =
      std::max(std::chrono::duration<double>(now - start_).count(), 1e-3);
  absl::FPrintF(
      stderr, "%s[%-*s] %3d%%  %s of %s, %s/s", kEraseLine, kCells,
      std::string(static_cast<size_t>(part * kCells), '#'),
      static_cast<int>(part * 100), FormatBytes(done_), FormatBytes(total_),
      FormatBytes(static_cast<int64_t>(static_cast<double>(done_) / seconds)));
}

}  // namespace shardkit::cli
