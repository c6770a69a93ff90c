#include "shardkit/collectives/record/record_directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/environment.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {
namespace {

namespace fs = std::filesystem;

std::string NameOfThisProcess() {
  return absl::StrCat(HostName(), "-", getpid());
}

}  // namespace

RecordDirectory RecordDirectory::FromEnvironment() {
  const std::string given = EnvironmentVariable("SHARDKIT_RECORDS");
  if (given == "0") return RecordDirectory("");
  std::error_code ignored;
  const std::string usual = absl::StrCat(EnvironmentVariable("TMPDIR", "/tmp"),
                                         "/shardkit-", geteuid());
  return RecordDirectory(fs::absolute(given.empty() ? usual : given, ignored),
                         given.empty());
}

RecordDirectory::RecordDirectory(std::string path, bool is_default)
    : path_(std::move(path)),
      request_path_(path_ + "/request"),
      is_default_(is_default) {}

absl::Status RecordDirectory::Request() const {
  return Replace(request_path_, "");
}

int64_t RecordDirectory::LatestRequest() const {
  struct stat info = {};
  if (stat(request_path_.c_str(), &info) != 0) return 0;
  return (info.st_mtim.tv_sec * 1'000'000'000 + info.st_mtim.tv_nsec) ^
         static_cast<int64_t>(info.st_ino);
}

absl::Status RecordDirectory::Write(absl::string_view json) const {
  return Replace(absl::StrCat(path_, "/", NameOfThisProcess(), ".json"), json);
}

absl::Status RecordDirectory::Replace(const std::string& path,
                                      absl::string_view text) const {
  std::error_code error;
  if (!is_default_) {
    fs::create_directories(path_, error);
  } else if (struct stat info = {};
             mkdir(path_.c_str(), 0700) != 0 &&
             lstat(path_.c_str(), &info) == 0 &&
             (!S_ISDIR(info.st_mode) || info.st_uid != geteuid())) {
    // Anyone can make that name first.
    return absl::PermissionDeniedError(
        absl::StrCat(Quote(path_), " is not this user's own directory"));
  }
  const std::string draft =
      absl::StrCat(path_, "/", NameOfThisProcess(), ".tmp");
  std::ofstream file(draft);
  file << text;
  file.close();
  if (file && rename(draft.c_str(), path.c_str()) == 0) return absl::OkStatus();
  const int cause = errno;
  unlink(draft.c_str());
  return absl::ErrnoToStatus(cause, "cannot write in " + Quote(path_));
}

void RecordDirectory::Prune() const {
  if (!is_default_) return;
  const auto too_old =
      fs::file_time_type::clock::now() - std::chrono::hours(7 * 24);
  std::error_code error;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(path_, error)) {
    if (entry.path().extension() == ".json" &&
        entry.last_write_time(error) < too_old)
      fs::remove(entry, error);
  }
}

}  // namespace shardkit::internal
