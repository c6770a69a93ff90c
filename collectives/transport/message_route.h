#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_MESSAGE_ROUTE_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_MESSAGE_ROUTE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/collectives/transport/route.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// The route that every channel can offer: it posts each message on the data
// lane. This is how data travels over Gloo. A contiguous message goes straight
// from tensor to tensor, and any other through one of `window` slots each way.
class MessageRoute final : public Route {
 public:
  MessageRoute(Channel& channel, int group_size, int window);

  bool Start(Transfer& transfer) override;
  bool TryFinish(Transfer& transfer) override;
  absl::Status Wait(Transfer& transfer) override;

  // A process that exits resets its connections, which discards data that is
  // still on its way. So each receiver sends a receipt, and senders await it.
  absl::Status Flush() override;

 private:
  struct Peer {
    bool sent_to = false;
    bool received_from = false;
  };

  Channel& channel_;
  // What this run has done so far.
  std::vector<Peer> peers_;
  std::vector<int> receivers_;
  std::vector<int> senders_;
  std::vector<Channel::Ticket> receipts_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_MESSAGE_ROUTE_H_
