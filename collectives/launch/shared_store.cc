#include "shardkit/collectives/launch/shared_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "shardkit/base/descriptor.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

// A log of writes in an anonymous file. Appends are atomic and need no lock
// that a killed rank could hold, and every process replays them in one order.
class SharedStore final : public Store {
 public:
  explicit SharedStore(Descriptor log) : log_(std::move(log)) {}

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time /*deadline*/) override {
    return Append(key, value, /*overwrite=*/true);
  }

  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time /*deadline*/) override {
    SHARDKIT_RETURN_IF_ERROR(Append(key, value, /*overwrite=*/false));
    SHARDKIT_RETURN_IF_ERROR(Replay());
    return values_[std::string(key)];
  }

  absl::StatusOr<std::optional<std::string>> Get(
      absl::string_view key, absl::Time /*deadline*/) override {
    SHARDKIT_RETURN_IF_ERROR(Replay());
    const auto found = values_.find(std::string(key));
    if (found == values_.end()) return std::optional<std::string>();
    return std::optional<std::string>(found->second);
  }

  // Spares the ranks a look-up of the host's name, which can be slow.
  std::string LocalAddress() const override { return "127.0.0.1"; }

 private:
  struct Header {
    uint64_t key_size;
    uint64_t value_size;
    uint64_t overwrite;
  };

  absl::Status Append(absl::string_view key, absl::string_view value,
                      bool overwrite) {
    // Allocates nothing, so that a rank can report that it is out of memory.
    Header header{key.size(), value.size(), overwrite};
    const iovec record[] = {{&header, sizeof(header)},
                            {const_cast<char*>(key.data()), key.size()},
                            {const_cast<char*>(value.data()), value.size()}};
    const ssize_t written = writev(log_.get(), record, std::size(record));
    if (written ==
        static_cast<ssize_t>(sizeof(header) + key.size() + value.size())) {
      return absl::OkStatus();
    }
    return absl::ErrnoToStatus(written < 0 ? errno : ENOSPC,
                               "cannot write to the local ranks' store");
  }

  // Applies the writes that are new in the log. Can be repeated if it throws.
  absl::Status Replay() {
    std::array<char, 16 << 10> block;
    while (true) {
      const ssize_t count =
          pread(log_.get(), block.data(), block.size(), read_);
      if (count == 0) break;
      if (count < 0) {
        return absl::ErrnoToStatus(errno, "cannot read the local ranks' store");
      }
      unparsed_.append(block.data(), count);
      read_ += count;
    }
    absl::string_view rest = unparsed_;
    Header header{};
    while (rest.size() >= sizeof(header)) {
      std::memcpy(&header, rest.data(), sizeof(header));
      const absl::string_view body = rest.substr(sizeof(header));
      if (body.size() < header.key_size + header.value_size) break;
      std::string value(body.substr(header.key_size, header.value_size));
      const auto [entry, is_new] =
          values_.try_emplace(std::string(body.substr(0, header.key_size)));
      if (is_new || header.overwrite != 0) entry->second = std::move(value);
      rest = body.substr(header.key_size + header.value_size);
    }
    unparsed_.erase(0, unparsed_.size() - rest.size());
    return absl::OkStatus();
  }

  Descriptor log_;
  off_t read_ = 0;
  std::string unparsed_;
  std::map<std::string, std::string> values_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> CreateSharedStore() {
  Descriptor log(memfd_create("shardkit-store", MFD_CLOEXEC));
  if (!log.valid() || fcntl(log.get(), F_SETFL, O_APPEND) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create the local ranks' store");
  }
  return std::make_unique<SharedStore>(std::move(log));
}

}  // namespace shardkit::internal
