#include "shardkit/tools/cli/calls/calls.h"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/collectives/record/record_directory.h"
#include "shardkit/tools/cli/calls/diagnosis.h"
#include "shardkit/tools/cli/calls/records.h"

namespace shardkit::cli {
namespace {

namespace fs = std::filesystem;
using internal::Quote;
using internal::RecordDirectory;

constexpr char kCallsUsage[] = R"(Usage: shardkit calls [DIRECTORY] [OPTION...]

Tells why a job is stuck or has failed: the first call on which its ranks part,
who waits for whom, and any cycle of waits. It asks the running ranks to write
their last calls, which does not disturb them, and reports on the jobs that
answer. If none does, it reports on the last that failed or gave a notice.

DIRECTORY is the job's SHARDKIT_RECORDS, if it had one. For a job on several
hosts, that should be a directory which they share.

  --last=N        also list each rank's last N calls
  --wait=SECONDS  how long the ranks have to answer (default 1); 0 asks nobody
  --all           report on every job that has records there
)";

absl::StatusOr<Record> ReadRecord(const fs::directory_entry& entry) {
  std::error_code error;
  if (entry.file_size(error) > kMaxRecordBytes)
    return absl::DataLossError("it is no file of up to 256 MiB");
  std::ifstream file(entry.path());
  if (!file) return absl::DataLossError("it cannot be read");
  return ParseRecord(std::string(std::istreambuf_iterator<char>(file), {}));
}

std::vector<Record> ReadRecords(const std::string& directory) {
  std::vector<Record> records;
  std::error_code error;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(directory, error)) {
    if (entry.path().extension() != ".json") continue;
    absl::StatusOr<Record> record = ReadRecord(entry);
    if (record.ok()) {
      records.push_back(*std::move(record));
    } else {
      std::cerr << "shardkit calls: warning: " << Quote(entry.path().string())
                << ": " << record.status().message() << "\n";
    }
  }
  return records;
}

double SecondsNow() {
  return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
}

int RunCalls(absl::Span<const std::string> args) {
  int last = 0;
  int wait = 1;
  bool all = false;
  const auto operands =
      ParseOptions(args, {{"last", &last}, {"wait", &wait}, {"all", &all}});
  if (!operands.ok())
    return UsageError(kCallsCommand, operands.status().message());
  if (operands->size() > 1 || last < 0 || wait < 0) {
    return UsageError(kCallsCommand,
                      "expected at most one directory, and no negative number");
  }
  const RecordDirectory directory = operands->empty()
                                        ? RecordDirectory::FromEnvironment()
                                        : RecordDirectory(operands->front());
  if (directory.path().empty())
    return UsageError(kCallsCommand, "records are off, so name a directory");

  if (std::error_code error;
      !operands->empty() && !fs::is_directory(directory.path(), error)) {
    return Failure(kCallsCommand, absl::NotFoundError(absl::StrCat(
                                      Quote(directory.path()),
                                      " is not a directory; a job makes it "
                                      "with its first notice or failure")));
  }

  const double asked = SecondsNow();
  if (wait > 0) {
    if (const absl::Status status = directory.Request(); status.ok()) {
      absl::SleepFor(absl::Seconds(wait));
    } else {
      std::cerr << "shardkit calls: warning: running ranks were not asked: "
                << status.message() << "\n";
    }
  }
  const std::vector<std::vector<Record>> jobs =
      SortIntoJobs(ReadRecords(directory.path()));
  if (jobs.empty()) {
    return Failure(
        kCallsCommand,
        absl::NotFoundError(absl::StrCat(
            "no job has answered or failed in ", Quote(directory.path()),
            ". One that is still forming has only its notices. Is its "
            "SHARDKIT_RECORDS or TMPDIR another?")));
  }
  if (const double age = SecondsNow() - jobs.front().front().time;
      wait > 0 && jobs.front().front().time < asked) {
    std::cout << absl::StrFormat(
        "No running job has answered. This is how things stood %.0f s ago.\n",
        age);
  }
  for (const std::vector<Record>& job : jobs) {
    const bool first = &job == &jobs.front();
    const double time = job.front().time;
    if (!first && !all && time < asked) break;
    std::cout << (first ? "" : "\n")
              << absl::FormatTime("At %Y-%m-%d %H:%M:%S: ",
                                  absl::UnixEpoch() + absl::Seconds(time),
                                  absl::LocalTimeZone())
              << Diagnose(job, last);
  }
  return std::cout.flush() ? kExitSuccess : kExitFailure;
}

}  // namespace

const Command kCallsCommand = {"calls", "Tell why a job is stuck or has failed",
                               kCallsUsage, RunCalls};

}  // namespace shardkit::cli
