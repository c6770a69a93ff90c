#include "shardkit/collectives/rendezvous/store_service.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shardkit/collectives/rendezvous/store_limits.h"

namespace shardkit::internal {
namespace {

// One request for several values may not make us hold more than this.
constexpr size_t kMaxStoreReplyBytes = size_t{64} << 20;

// The memory that an entry counts for. The constant bounds tiny ones too.
size_t EntryCost(absl::string_view key, absl::string_view value = "") {
  return 128 + key.size() + value.size();
}

void StartWaiting(absl::string_view key, StoreService::Session& session) {
  if (session.awaited.emplace(key).second) {
    session.awaited_bytes += EntryCost(key);
  }
}

}  // namespace

std::optional<size_t> StoreService::Handle(absl::string_view input,
                                           Session& session,
                                           std::string& reply) {
  StoreRequest request;
  const std::optional<size_t> length = ParseStoreRequest(input, request);
  if (!session.validated && request.opcode != StoreOpcode::kValidate) {
    return std::nullopt;
  }
  if (length > 0U && !Execute(request, session, reply)) return std::nullopt;
  return length;
}

bool StoreService::Wake(absl::string_view key, Session& session,
                        std::string& reply) {
  const auto found = session.awaited.find(key);
  if (found == session.awaited.end()) return false;
  session.awaited.erase(found);
  session.awaited_bytes -= EntryCost(key);
  if (!session.awaited.empty()) return false;
  reply += EncodeScalar(StoreWait::kOver);
  return true;
}

bool StoreService::Execute(const StoreRequest& request, Session& session,
                           std::string& reply) {
  const auto& [opcode, keys, values, number] = request;
  const auto answer = [&](auto scalar) {
    reply += EncodeScalar(scalar);
    return true;
  };
  switch (opcode) {
    case StoreOpcode::kValidate:
      session.validated = number == kStoreMagic;
      return session.validated;
    case StoreOpcode::kPing:
      return answer(static_cast<uint32_t>(number));
    case StoreOpcode::kSet:
    case StoreOpcode::kMultiSet:
      for (size_t i = 0; i < keys.size(); ++i) {
        if (!Put(keys[i], values[i])) return false;
      }
      return true;
    case StoreOpcode::kGet:
    case StoreOpcode::kMultiGet:
      return GetAll(request, reply);
    case StoreOpcode::kCompareAndSet:
      return CompareAndSet(request, reply);
    case StoreOpcode::kAppend:
      return Append(keys[0], values[0]);
    case StoreOpcode::kAdd: {
      const std::optional<int64_t> total = Add(keys[0], number);
      if (!total) return false;
      arrivals_.push_back({std::string(keys[0]), false});
      return answer(*total);
    }
    case StoreOpcode::kDelete:
      return answer(Delete(keys[0]));
    case StoreOpcode::kCheck:
      return answer(std::all_of(keys.begin(), keys.end(),
                                [&](absl::string_view key) { return Has(key); })
                        ? StorePresence::kAllPresent
                        : StorePresence::kSomeAbsent);
    case StoreOpcode::kWait:
      Wait(request, session, reply);
      return true;
    case StoreOpcode::kCancelWait:
      session.awaited.clear();
      session.awaited_bytes = 0;
      return answer(StoreWait::kCancelled);
    case StoreOpcode::kBarrier:
      return JoinBarrier(keys[0], number, session, reply);
    case StoreOpcode::kCountKeys:
      return answer(uint64_t{entries_.size()});
    case StoreOpcode::kListKeys:
      answer(uint64_t{entries_.size()});
      for (const auto& entry : entries_) reply += EncodeString(entry.first);
      return true;
    case StoreOpcode::kQueuePush:
      return Push(keys[0], values[0]);
    case StoreOpcode::kQueuePop:
      Pop(keys[0], reply);
      return true;
    case StoreOpcode::kQueueLength: {
      const auto queue = queues_.find(keys[0]);
      return answer(
          uint64_t{queue == queues_.end() ? 0 : queue->second.size()});
    }
  }
  return false;
}

bool StoreService::Put(absl::string_view key, absl::string_view value) {
  if (!PutQuietly(key, value)) return false;
  arrivals_.push_back({std::string(key), false});
  return true;
}

bool StoreService::PutQuietly(absl::string_view key, absl::string_view value) {
  const auto old = entries_.find(key);
  const size_t available =
      free_bytes_ + (old == entries_.end() ? 0 : EntryCost(key, old->second));
  if (EntryCost(key, value) > available) return false;
  // Assigning could keep the larger buffer of the old value.
  std::string(value).swap(entries_[std::string(key)]);
  free_bytes_ = available - EntryCost(key, value);
  return true;
}

bool StoreService::CompareAndSet(const StoreRequest& request,
                                 std::string& reply) {
  const absl::string_view key = request.keys[0];
  const absl::string_view expected = request.values[0];
  if (ValueOrEmpty(key) == expected && !Put(key, request.values[1])) {
    return false;
  }
  // As in PyTorch, a key that stays absent gives back the expected value.
  reply += EncodeString(entries_.count(key) > 0 ? ValueOrEmpty(key) : expected);
  return true;
}

bool StoreService::Append(absl::string_view key, absl::string_view tail) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return Put(key, tail);
  if (tail.size() > free_bytes_ ||
      entry->second.size() + tail.size() > kMaxStoreValueBytes) {
    return false;
  }
  entry->second.append(tail.data(), tail.size());
  free_bytes_ -= tail.size();
  return true;
}

bool StoreService::GetAll(const StoreRequest& request,
                          std::string& reply) const {
  for (const absl::string_view key : request.keys) {
    reply += EncodeString(ValueOrEmpty(key));
    if (reply.size() > kMaxStoreReplyBytes) return false;
  }
  return true;
}

std::optional<int64_t> StoreService::Add(absl::string_view key,
                                         int64_t amount) {
  int64_t total = 0;
  if ((entries_.count(key) > 0 &&
       !absl::SimpleAtoi(ValueOrEmpty(key), &total)) ||
      __builtin_add_overflow(total, amount, &total) ||
      !PutQuietly(key, absl::StrCat(total))) {
    return std::nullopt;
  }
  return total;
}

int64_t StoreService::Delete(absl::string_view key) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return 0;
  free_bytes_ += EntryCost(key, entry->second);
  entries_.erase(entry);
  return 1;
}

void StoreService::Wait(const StoreRequest& request, Session& session,
                        std::string& reply) const {
  for (const absl::string_view key : request.keys) {
    if (!Has(key)) StartWaiting(key, session);
  }
  if (session.awaited.empty()) reply += EncodeScalar(StoreWait::kOver);
}

// The key counts the clients, and the last of them wakes the others.
bool StoreService::JoinBarrier(absl::string_view key, int64_t clients,
                               Session& session, std::string& reply) {
  const std::optional<int64_t> present = Add(key, 1);
  if (!present) return false;
  if (*present < clients) {
    StartWaiting(key, session);
  } else {
    arrivals_.push_back({std::string(key), false});
    reply += EncodeScalar(StoreWait::kOver);
  }
  return true;
}

bool StoreService::Push(absl::string_view key, absl::string_view value) {
  if (EntryCost(key, value) > free_bytes_) return false;
  // The item is made first, so that no queue is ever empty.
  std::list<std::string> item(1, std::string(value));
  std::list<std::string>& queue = queues_[std::string(key)];
  queue.splice(queue.end(), item);
  free_bytes_ -= EntryCost(key, value);
  arrivals_.push_back({std::string(key), true});
  return true;
}

void StoreService::Pop(absl::string_view key, std::string& reply) {
  const auto found = queues_.find(key);
  if (found == queues_.end()) {
    reply += EncodeScalar<uint64_t>(0);
    return;
  }
  std::list<std::string>& queue = found->second;
  reply += EncodeScalar<uint64_t>(queue.size()) + EncodeString(queue.front());
  free_bytes_ += EntryCost(key, queue.front());
  queue.pop_front();
  if (queue.empty()) queues_.erase(found);
}

bool StoreService::Has(absl::string_view key) const {
  return entries_.count(key) > 0 || queues_.count(key) > 0;
}

absl::string_view StoreService::ValueOrEmpty(absl::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return "";
  return entry->second;
}

}  // namespace shardkit::internal
