#include "shardkit/base/trace/trace.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/environment.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {
namespace {

const char* TraceDirectory() {
  const char* const value = EnvironmentVariable("SHARDKIT_TRACE", "0");
  return absl::string_view(value) == "0" ? nullptr : value;
}

class TraceFile {
 public:
  absl::Status SetRank(int rank) {
    const std::lock_guard lock(mutex_);
    if (has_rank_) return absl::OkStatus();
    SHARDKIT_RETURN_IF_ERROR(
        NameAs("rank-" + absl::StrCat(rank), absl::StrCat("rank ", rank)));
    has_rank_ = true;
    return absl::OkStatus();
  }

  // Says once why it cannot, if it cannot.
  void Add(absl::string_view event) {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    absl::Status status =
        file_.valid() ? absl::OkStatus() : NameAs("process", "process");
    if (status.ok()) status = Append(event);
    if (status.ok()) return;
    stopped_ = true;
    absl::FPrintF(stderr, "shardkit: warning: the trace ends here: %s\n",
                  status.message());
  }

 private:
  static constexpr int64_t kMaxBytes = int64_t{1} << 30;

  absl::Status NameAs(const std::string& stem, const std::string& title) {
    const char* const directory = TraceDirectory();
    if (directory == nullptr) return Invalid("SHARDKIT_TRACE has been unset");
    std::error_code error;
    std::filesystem::create_directories(directory, error);
    const std::string path =
        absl::StrCat(directory, "/", stem, "-", getpid(), ".json");
    if (file_.valid()) {
      std::filesystem::rename(path_, path, error);
    } else if (!error) {
      file_.Reset(
          open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
      if (!file_.valid()) error.assign(errno, std::generic_category());
    }
    if (error)
      return Invalid("SHARDKIT_TRACE is ", Quote(directory),
                     ", where no trace can be written: ", error.message());
    path_ = path;
    return Append(absl::StrCat(R"({"ph":"M","name":"process_name","pid":)",
                               getpid(), R"(,"args":{"name":")", title,
                               "\"}}"));
  }

  // Writes over the closing bracket.
  absl::Status Append(absl::string_view event) {
    constexpr absl::string_view kEnd = "\n]\n";
    if (size_ > kMaxBytes)
      return absl::ResourceExhaustedError("it has reached 1 GiB");
    const std::string text =
        absl::StrCat(size_ == 0 ? "[\n" : ",\n", event, kEnd);
    const ssize_t wrote = pwrite(file_.get(), text.data(), text.size(), size_);
    if (wrote != static_cast<ssize_t>(text.size()))
      return absl::ErrnoToStatus(wrote < 0 ? errno : ENOSPC, "cannot write it");
    size_ += wrote - static_cast<int64_t>(kEnd.size());
    return absl::OkStatus();
  }

  std::mutex mutex_;
  Descriptor file_;
  std::string path_;
  int64_t size_ = 0;
  bool has_rank_ = false;
  bool stopped_ = false;
};

// Returns false if there was no memory for it.
bool AddEvent(std::optional<absl::string_view> begins,
              absl::string_view arguments) try {
  const absl::Cleanup restore = [error = errno] { errno = error; };
  const int64_t now = absl::GetCurrentTimeNanos();
  OfThisProcess<TraceFile>().Add(absl::StrFormat(
      R"({"ph":%s,"ts":%d.%03d,"pid":%d,"tid":%d,"args":{%s}})",
      begins ? R"("B","name":)" + QuoteJson(*begins) : R"("E")", now / 1000,
      now % 1000, ProcessId(), syscall(SYS_gettid), arguments));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace

std::atomic<bool> TraceSpan::is_on_{TraceDirectory() != nullptr};

absl::Status TraceAsRank(int rank) {
  const bool wanted = TraceDirectory() != nullptr;
  absl::Status status =
      wanted ? OfThisProcess<TraceFile>().SetRank(rank) : absl::OkStatus();
  TraceSpan::is_on_ = wanted && status.ok();
  return status;
}

void TraceSpan::Begin(absl::string_view name, int64_t bytes) {
  char arguments[32] = "";
  if (bytes >= 0)
    absl::SNPrintF(arguments, sizeof(arguments), R"("bytes":%d)", bytes);
  BeginWith(name, arguments);
}

void TraceSpan::BeginWith(absl::string_view name, absl::string_view arguments) {
  begun_ = AddEvent(name, arguments);
}

void TraceSpan::End(absl::string_view arguments) {
  AddEvent(std::nullopt, arguments);
  begun_ = false;
}

}  // namespace shardkit::internal
