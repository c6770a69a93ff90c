#include "shardkit/tools/cli/launch/failure_relay.h"

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"

namespace shardkit::cli {
namespace {

constexpr char kKey[] = "shardkit-launch/failure";
constexpr std::chrono::milliseconds kPeriod{200};
constexpr absl::Duration kPatience = absl::Seconds(1);

// Stores `ours` unless it is empty or another launcher was first. Returns the
// failure that the store then holds, or "".
std::string PostAndRead(Store& store, const std::string& ours) {
  const absl::Time deadline = absl::Now() + kPatience;
  if (!ours.empty())
    return store.SetIfAbsent(kKey, ours, deadline).value_or("");
  return store.Get(kKey, deadline).value_or(std::nullopt).value_or("");
}

}  // namespace

FailureRelay::FailureRelay(std::string host, int port)
    : thread_(&FailureRelay::Run, this, std::move(host), port) {}

FailureRelay::~FailureRelay() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  thread_.join();
}

void FailureRelay::Post(absl::string_view failure) {
  const std::lock_guard lock(mutex_);
  if (ours_.empty()) ours_ = std::string(failure);
  wake_.notify_all();
}

std::string FailureRelay::Read() {
  const std::lock_guard lock(mutex_);
  return first_;
}

void FailureRelay::Run(const std::string& host, int port) {
  std::unique_ptr<Store> store;
  std::unique_lock lock(mutex_);
  while (first_.empty() && !(stopping_ && ours_.empty())) {
    const bool last_attempt = stopping_;
    const std::string ours = ours_;
    lock.unlock();
    if (store == nullptr) {
      store = ConnectTcpStore(host, port, absl::Now() + kPatience)
                  .value_or(nullptr);
    }
    std::string first = store == nullptr ? "" : PostAndRead(*store, ours);
    lock.lock();
    first_ = std::move(first);
    if (last_attempt) break;
    wake_.wait_for(lock, kPeriod, [&] { return stopping_ || ours_ != ours; });
  }
}

}  // namespace shardkit::cli
