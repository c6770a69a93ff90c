#include "shardkit/collectives/rendezvous/file_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/store_limits.h"

namespace shardkit {
namespace {

using internal::Descriptor;

constexpr int kMaxClaimAttempts = 100;

// Gives each key its own relative path. A name that would be too long for the
// file system continues in a subdirectory, whose name ends in '+'.
std::string PathOfKey(absl::string_view key) {
  constexpr size_t kNameLength = 200;
  std::string path = "key-";
  size_t name_start = 0;
  for (const char c : key) {
    if (path.size() - name_start >= kNameLength) {
      path += "+/";
      name_start = path.size();
    }
    const auto byte = static_cast<unsigned char>(c);
    if (absl::ascii_isalnum(byte) || c == '_' || c == '-') {
      path += c;
    } else {
      absl::StrAppend(&path, "%", absl::Hex(byte, absl::kZeroPad2));
    }
  }
  return path;
}

// Creates every directory that is followed by a '/' in `path`. Sets errno and
// returns false if it cannot.
bool CreateParents(int base, const std::string& path) {
  for (size_t end = path.find('/', 1); end != std::string::npos;
       end = path.find('/', end + 1)) {
    if (mkdirat(base, path.substr(0, end).c_str(), 0777) != 0 &&
        errno != EEXIST) {
      return false;
    }
  }
  return true;
}

class FileStore final : public Store {
 public:
  FileStore(std::string name, Descriptor directory)
      : name_(std::move(name)), directory_(std::move(directory)) {}

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time /*deadline*/) override try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreEntry(key, value));
    return Publish(key, value, /*replace=*/true);
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time deadline) override try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreClaim(key, value));
    // Another process may delete the key between the write and the read.
    for (int attempt = 0; attempt < kMaxClaimAttempts; ++attempt) {
      SHARDKIT_RETURN_IF_ERROR(Publish(key, value, /*replace=*/false));
      SHARDKIT_ASSIGN_OR_RETURN(std::optional<std::string> held,
                                Get(key, deadline));
      if (held.has_value()) return *std::move(held);
    }
    return Error(ENOENT, "read back", key);
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  absl::StatusOr<std::optional<std::string>> Get(
      absl::string_view key, absl::Time /*deadline*/) override try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreEntry(key));
    const std::string path = PathOfKey(key);
    const Descriptor file(openat(directory_.get(), path.c_str(),
                                 O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file.valid()) {
      // On NFS, a file that another host has just deleted is "stale".
      if (errno == ENOENT || errno == ESTALE) return std::nullopt;
      return Error(errno, "read", key);
    }
    std::string value;
    while (value.size() <= internal::kMaxStoreValueBytes) {
      char buffer[16384];
      const ssize_t count = read(file.get(), buffer, sizeof(buffer));
      if (count == 0) return value;
      if (count > 0) {
        value.append(buffer, count);
      } else if (errno == ESTALE) {
        return std::nullopt;
      } else if (errno != EINTR) {
        return Error(errno, "read", key);
      }
    }
    return Error(EFBIG, "read", key);
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  absl::Status Delete(absl::string_view key, absl::Time /*deadline*/) override
      try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreEntry(key));
    const std::string path = PathOfKey(key);
    if (unlinkat(directory_.get(), path.c_str(), 0) != 0 && errno != ENOENT) {
      return Error(errno, "delete", key);
    }
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

 private:
  absl::Status Error(int error, absl::string_view verb,
                     absl::string_view key) const {
    return absl::ErrnoToStatus(
        error, absl::StrCat("file store ", name_, ": cannot ", verb, " key '",
                            key, "'"));
  }

  // Writes a draft and then gives it the key's name in one step, so that no
  // reader sees a part of the value.
  absl::Status Publish(absl::string_view key, absl::string_view value,
                       bool replace) {
    const int base = directory_.get();
    const std::string path = PathOfKey(key);
    if (!CreateParents(base, path)) return Error(errno, "write", key);

    std::string draft;
    Descriptor file;
    for (int64_t serial = absl::GetCurrentTimeNanos(); !file.valid();
         ++serial) {
      draft = absl::StrCat("draft-", getpid(), "-", serial);
      file.Reset(openat(base, draft.c_str(),
                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (!file.valid() && errno != EEXIST) return Error(errno, "write", key);
    }
    absl::Cleanup remove_draft = [&] { unlinkat(base, draft.c_str(), 0); };

    while (!value.empty()) {
      const ssize_t count = write(file.get(), value.data(), value.size());
      if (count >= 0) {
        value.remove_prefix(count);
      } else if (errno != EINTR) {
        return Error(errno, "write", key);
      }
    }
    // A network file system sends the data, and reports errors, on closing.
    if (close(file.Release()) != 0) return Error(errno, "write", key);

    if (replace) {
      if (renameat(base, draft.c_str(), base, path.c_str()) != 0) {
        return Error(errno, "write", key);
      }
      std::move(remove_draft).Cancel();
    } else if (linkat(base, draft.c_str(), base, path.c_str(), 0) != 0 &&
               errno != EEXIST) {
      return Error(errno, "link", key);
    }
    return absl::OkStatus();
  }

  std::string name_;
  Descriptor directory_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenFileStore(
    const std::string& directory) try {
  if (directory.empty()) {
    return internal::Invalid("a file store needs a directory, but got \"\"");
  }
  const std::string context = "cannot open a file store in " + directory;
  if (!CreateParents(AT_FDCWD, directory + "/")) {
    return absl::ErrnoToStatus(errno, context);
  }
  Descriptor opened(
      open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened.valid()) return absl::ErrnoToStatus(errno, context);
  return std::make_unique<FileStore>(directory, std::move(opened));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
