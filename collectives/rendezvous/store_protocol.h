#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_PROTOCOL_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_PROTOCOL_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/string_view.h"

// The protocol of PyTorch's TCPStore. Our server answers all of it, so that
// PyTorch programs run under `shardkit launch`. Our client uses only what the
// store of torchrun 2.4 answers, which is up to kCancelWait.
//
// A request is an opcode and its arguments. Integers are in the host's byte
// order. A string is a 64-bit length and its bytes, and a list a 64-bit count
// and its items.

namespace shardkit::internal {

enum class StoreOpcode : uint8_t {
  kValidate = 0,       // u32 kStoreMagic; must come first. No reply.
  kSet = 1,            // key, value. No reply.
  kCompareAndSet = 2,  // key, expected ("" if absent), desired -> value held.
  kGet = 3,            // key, which should be present -> value.
  kAdd = 4,            // key, i64 -> i64 total, which is kept as decimal text.
  kCheck = 5,          // list of keys -> StorePresence.
  kWait = 6,           // list of keys -> kOver, once all are present.
  kCountKeys = 7,      // -> i64.
  kDelete = 8,         // key -> i64, how many were removed.
  kAppend = 9,         // key, value. No reply.
  kMultiGet = 10,      // list of keys -> a value for each.
  kMultiSet = 11,      // list of key, value. No reply.
  kCancelWait = 12,    // -> kCancelled.
  kPing = 13,          // u32 -> the same u32.
  kQueuePush = 14,     // key, value. No reply.
  kQueuePop = 15,     // key -> i64 length, and the first value if there is one.
  kQueueLength = 16,  // key -> i64.
  kListKeys = 17,     // -> list of keys.
  kBarrier = 18,      // key, i64 count -> kOver, once that many have asked.
};

enum class StorePresence : uint8_t { kAllPresent = 0, kSomeAbsent = 1 };
enum class StoreWait : uint8_t { kOver = 0, kCancelled = 1 };

inline constexpr uint32_t kStoreMagic = 0x3C85F7CE;

// As in PyTorch, where a list may have a key for each rank.
inline constexpr uint64_t kMaxKeysPerStoreRequest = 128 << 10;

// The views point into the bytes that were parsed.
struct StoreRequest {
  StoreOpcode opcode = StoreOpcode::kValidate;
  std::vector<absl::string_view> keys;
  std::vector<absl::string_view> values;
  int64_t number = 0;
};

// Reads the first request in `input` and returns its length, or 0 if it has not
// all arrived. Returns nullopt for an unknown opcode, and for a key, value or
// list that is over its limit.
std::optional<size_t> ParseStoreRequest(absl::string_view input,
                                        StoreRequest& request);

template <typename T>
std::string EncodeScalar(T value) {
  static_assert(std::is_integral_v<T> || std::is_enum_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string EncodeString(absl::string_view text) {
  return EncodeScalar<uint64_t>(text.size()).append(text.data(), text.size());
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_PROTOCOL_H_
