#include "shardkit/collectives/rendezvous/store_protocol.h"

#include <cstring>

#include "shardkit/collectives/rendezvous/store_limits.h"

namespace shardkit::internal {
namespace {

// Takes arguments off the input and adds them to a request. It reads nothing
// after the first one that is incomplete or too long.
class StoreRequestReader {
 public:
  StoreRequestReader(absl::string_view input, StoreRequest& request)
      : input_(input), request_(request) {}

  std::optional<size_t> Read() {
    request_.opcode = Scalar<StoreOpcode>();
    if (!ReadArguments() || too_long_) return std::nullopt;
    return incomplete_ ? 0 : position_;
  }

 private:
  // Returns false for an unknown opcode.
  bool ReadArguments() {
    switch (request_.opcode) {
      case StoreOpcode::kCountKeys:
      case StoreOpcode::kCancelWait:
      case StoreOpcode::kListKeys:
        return true;
      case StoreOpcode::kValidate:
      case StoreOpcode::kPing:
        request_.number = Scalar<uint32_t>();
        return true;
      case StoreOpcode::kGet:
      case StoreOpcode::kDelete:
      case StoreOpcode::kQueuePop:
      case StoreOpcode::kQueueLength:
        ReadEntry(/*values=*/0);
        return true;
      case StoreOpcode::kAdd:
      case StoreOpcode::kBarrier:
        ReadEntry(/*values=*/0);
        request_.number = Scalar<int64_t>();
        return true;
      case StoreOpcode::kSet:
      case StoreOpcode::kAppend:
      case StoreOpcode::kQueuePush:
        ReadEntry(/*values=*/1);
        return true;
      case StoreOpcode::kCompareAndSet:
        ReadEntry(/*values=*/2);
        return true;
      case StoreOpcode::kCheck:
      case StoreOpcode::kWait:
      case StoreOpcode::kMultiGet:
        ReadEntries(/*values=*/0);
        return true;
      case StoreOpcode::kMultiSet:
        ReadEntries(/*values=*/1);
        return true;
    }
    return false;
  }

  // A key, and then that many values.
  void ReadEntry(int values) {
    // Clients put a '/' before each key.
    request_.keys.push_back(Take(Count(kMaxStoreKeyBytes + 1)));
    for (int i = 0; i < values; ++i) {
      request_.values.push_back(Take(Count(kMaxStoreValueBytes)));
    }
  }

  void ReadEntries(int values) {
    const uint64_t count = Count(kMaxKeysPerStoreRequest);
    for (uint64_t i = 0; i < count && ok(); ++i) ReadEntry(values);
  }

  uint64_t Count(uint64_t limit) {
    const auto count = Scalar<uint64_t>();
    if (count > limit) too_long_ = true;
    return count;
  }

  template <typename T>
  T Scalar() {
    T value{};
    const absl::string_view bytes = Take(sizeof(T));
    if (ok()) std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  absl::string_view Take(size_t size) {
    if (ok() && size > input_.size() - position_) incomplete_ = true;
    if (!ok()) return "";
    position_ += size;
    return input_.substr(position_ - size, size);
  }

  bool ok() const { return !incomplete_ && !too_long_; }

  absl::string_view input_;
  StoreRequest& request_;
  size_t position_ = 0;
  bool incomplete_ = false;
  bool too_long_ = false;
};

}  // namespace

std::optional<size_t> ParseStoreRequest(absl::string_view input,
                                        StoreRequest& request) {
  return StoreRequestReader(input, request).Read();
}

}  // namespace shardkit::internal
