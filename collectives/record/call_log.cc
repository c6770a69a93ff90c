#include "shardkit/collectives/record/call_log.h"

#include <algorithm>
#include <utility>

#include "shardkit/collectives/operation/label.h"

namespace shardkit::internal {
namespace {

template <size_t kWords>
void PutText(absl::string_view text,
             std::array<std::atomic<uint64_t>, kWords>& words) {
  std::array<uint64_t, kWords> plain{};
  text.copy(reinterpret_cast<char*>(plain.data()), sizeof(plain) - 1);
  for (size_t i = 0; i < kWords; ++i)
    words[i].store(plain[i], std::memory_order_release);
}

template <size_t kWords>
std::string GetText(const std::array<std::atomic<uint64_t>, kWords>& words) {
  std::array<uint64_t, kWords> plain{};
  std::copy(words.begin(), words.end(), plain.begin());
  return reinterpret_cast<const char*>(plain.data());
}

}  // namespace

void CallLog::Begin(const Operation& operation, const Stopwatch& began) {
  const size_t index =
      static_cast<size_t>(latest_ - entries_.data() + 1) % kCalls;
  const uint64_t serial = (state_ >> kStateBits) + 1;
  const std::optional<int> partner = operation.partner();
  Entry& entry = entries_[index];
  latest_ = &entry;
  state_ = serial << kStateBits;
  repeatable_ = 0;
  Put(entry.state, 0);
  Put(entry.began, began.start());
  Put(entry.first, serial);
  Put(entry.skipped, partner ? serial - ++pair_calls_ : pair_calls_);
  Put(entry.partner, partner ? 2 * (*partner + 1) + operation.sends() : 0);
  // Names are literals.
  const uint64_t key = reinterpret_cast<uintptr_t>(operation.name().data()) ^
                       operation.label().hash;
  if (std::exchange(entry.text_key, key) != key) {
    PutText(operation.name(), texts_[index].operation);
    PutText(operation.label().text.data(), texts_[index].about);
  }
  Put(entry.state, serial << kStateBits);
}

void CallLog::Describe(const Facts& facts) {
  Entry& entry = *latest_;
  Put(entry.digest, facts.digest);
  Put(entry.bytes, facts.bytes);
  if (Get(entry.partner) == 0) repeatable_ = facts.digest + facts.bytes;
  auto& about = texts_[latest_ - entries_.data()].about;
  if (!facts.tensors->empty() && Get(about[0]) == 0) {
    PutText(LabelOf(*facts.tensors).text.data(), about);
    entry.text_key = 0;
  }
  Put(entry.state, state_ |= kDescribed);
}

void CallLog::Clear() {
  for (Entry& entry : entries_) Put(entry.state, 0);
  state_ = repeatable_ = pair_calls_ = 0;
}

std::optional<LoggedCall> CallLog::Read(size_t index) const {
  const Entry& entry = entries_[index];
  const uint64_t first = Get(entry.first);
  const uint64_t state = Get(entry.state);
  if (state == 0) return std::nullopt;
  LoggedCall call;
  call.repeats = (state >> kStateBits) - first;
  call.number = (state >> kStateBits) - Get(entry.skipped);
  call.operation = GetText(texts_[index].operation);
  call.about = GetText(texts_[index].about);
  if (const uint64_t partner = Get(entry.partner); partner != 0) {
    call.partner = static_cast<int>(partner / 2 - 1);
    call.sends = partner % 2 != 0;
  }
  if ((state & kDescribed) != 0) {
    call.digest = Get(entry.digest);
    call.bytes = static_cast<int64_t>(Get(entry.bytes));
  }
  call.in_background = (state & kInBackground) != 0;
  call.age = absl::FromChrono(Stopwatch(Get(entry.began)).Elapsed());
  if (state % kInBackground != 0)
    call.outcome = static_cast<absl::StatusCode>(state % kInBackground - 1);
  if (Get(entry.state) == 0 || Get(entry.first) != first ||
      first > state >> kStateBits)
    return std::nullopt;
  return call;
}

std::vector<LoggedCall> CallLog::ReadAll() const {
  std::vector<LoggedCall> calls;
  for (size_t index = 0; index < kCalls; ++index) {
    if (std::optional<LoggedCall> call = Read(index))
      calls.push_back(*std::move(call));
  }
  return calls;
}

}  // namespace shardkit::internal
