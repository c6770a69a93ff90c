#ifndef SHARDKIT_COLLECTIVES_CALL_VOTE_ROUTE_H_
#define SHARDKIT_COLLECTIVES_CALL_VOTE_ROUTE_H_

#include "absl/status/status.h"
#include "shardkit/collectives/call/agreement.h"
#include "shardkit/collectives/transport/route.h"

namespace shardkit::internal {

// The route of a small stream in a call's first stage: it is the payload of
// this rank's vote. So a small call is one exchange of messages. The receiver
// writes it to the tensor only once the ranks have agreed.
class VoteRoute final : public Route {
 public:
  explicit VoteRoute(Agreement& agreement)
      : Route(WithVote()), agreement_(agreement) {}

  bool TryFinish(Transfer& transfer) override {
    const Stream::Message& message = transfer.message;
    if (transfer.is_send()) {
      transfer.reader->Read(*transfer.stream, message,
                            agreement_.AddPayload(transfer.peer, message.size));
    } else {
      transfer.writer->Write(
          *transfer.stream, message,
          agreement_.PayloadFrom(transfer.peer, message.size));
    }
    return true;
  }

  absl::Status Wait(Transfer&) override { return absl::OkStatus(); }

 private:
  static Traits WithVote() {
    Traits traits;
    traits.travels_with_vote = true;
    return traits;
  }

  Agreement& agreement_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_VOTE_ROUTE_H_
