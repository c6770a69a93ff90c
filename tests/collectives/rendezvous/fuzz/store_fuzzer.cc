// Feeds arbitrary bytes to the TCP store's service, as if from one client.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "shardkit/collectives/rendezvous/store_protocol.h"
#include "shardkit/collectives/rendezvous/store_service.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using shardkit::internal::StoreService;
  absl::string_view input(reinterpret_cast<const char*>(data), size);
  StoreService service(/*capacity=*/1000);
  StoreService::Session session;
  session.validated = true;
  std::string reply;
  while (true) {
    const size_t used = service.Handle(input, session, reply).value_or(0);
    if (used == 0) return 0;
    // A request lies within the input, and is incomplete without its last byte.
    shardkit::internal::StoreRequest partial;
    if (used > input.size() ||
        ParseStoreRequest(input.substr(0, used - 1), partial) != 0U) {
      std::abort();
    }
    input.remove_prefix(used);
    for (const StoreService::Arrival& arrival : service.TakeArrivals()) {
      StoreService::Wake(arrival.key, session, reply);
    }
    if (session.awaited.empty() != (session.awaited_bytes == 0)) std::abort();
  }
}
