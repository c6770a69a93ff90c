#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_SERVICE_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_SERVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "shardkit/collectives/rendezvous/store_protocol.h"

namespace shardkit::internal {

// The table behind a TcpStoreServer. It answers the requests of
// store_protocol.h, and knows nothing of sockets.
class StoreService {
 public:
  // What the service remembers about one client.
  struct Session {
    bool validated = false;
    // The keys that it still waits for, and roughly the memory that they take.
    std::set<std::string, std::less<>> awaited;
    size_t awaited_bytes = 0;
  };

  // A key that has appeared, for which clients may be waiting.
  struct Arrival {
    std::string key;
    bool wakes_only_one;  // An item in a queue serves a single client.
  };

  // `capacity` bounds the memory of all keys and values, in bytes.
  explicit StoreService(size_t capacity) : free_bytes_(capacity) {}

  // Carries out the first request in `input`, appends any answer to `reply` and
  // returns the request's length, or 0 if it has not all arrived. Returns
  // nullopt if it is malformed or breaks a limit: the protocol has no error
  // replies, so the caller must hang up.
  std::optional<size_t> Handle(absl::string_view input, Session& session,
                               std::string& reply);

  // The arrivals since the last call. Pass them to Wake, for each client.
  std::vector<Arrival> TakeArrivals() { return std::exchange(arrivals_, {}); }

  // If `key` is the last that the client waits for, appends the answer to its
  // wait and returns true.
  static bool Wake(absl::string_view key, Session& session, std::string& reply);

 private:
  // These return false to refuse the request.
  bool Execute(const StoreRequest& request, Session& session,
               std::string& reply);
  bool Put(absl::string_view key, absl::string_view value);
  bool PutQuietly(absl::string_view key,
                  absl::string_view value);  // No arrival.
  bool CompareAndSet(const StoreRequest& request, std::string& reply);
  bool Append(absl::string_view key, absl::string_view tail);
  bool GetAll(const StoreRequest& request, std::string& reply) const;
  bool Push(absl::string_view key, absl::string_view value);
  bool JoinBarrier(absl::string_view key, int64_t clients, Session& session,
                   std::string& reply);

  // Returns the total, or nullopt to refuse. Wakes nobody.
  std::optional<int64_t> Add(absl::string_view key, int64_t amount);
  void Wait(const StoreRequest& request, Session& session,
            std::string& reply) const;
  int64_t Delete(absl::string_view key);
  void Pop(absl::string_view key, std::string& reply);
  bool Has(absl::string_view key) const;
  absl::string_view ValueOrEmpty(absl::string_view key) const;

  size_t free_bytes_;
  std::map<std::string, std::string, std::less<>> entries_;
  std::map<std::string, std::list<std::string>, std::less<>> queues_;
  std::vector<Arrival> arrivals_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_SERVICE_H_
