#ifndef SHARDKIT_COLLECTIVES_ENGINE_ENGINE_H_
#define SHARDKIT_COLLECTIVES_ENGINE_ENGINE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/base/reusable_list.h"
#include "shardkit/collectives/engine/accumulator.h"
#include "shardkit/collectives/engine/transfer_queue.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/transport/route.h"
#include "shardkit/collectives/transport/scratch.h"
#include "shardkit/collectives/transport/tensor_access.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Runs an Exchange: cuts its streams into messages, and moves each over its
// stream's route. It knows routes and tensors only through their interfaces.
//
// A route has room for few messages, and may not complete a send before its
// receiver is ready, so a careless order would deadlock. Therefore every
// message has a Turn. Each rank starts its messages in that order and blocks
// only on its earliest, so both ends are always at work on the earliest of all.
class Engine {
 public:
  using ChooseRoute = absl::FunctionRef<Route&(size_t stage, int peer,
                                               bool sends, const Stream&)>;

  // `rank` and `size` are this rank's in the group.
  Engine(int rank, int size, int64_t chunk_bytes)
      : rank_(rank), size_(size), chunk_bytes_(chunk_bytes) {}

  // Settles each stream's route and order, and tells `scratch` what a run will
  // need. All allocation happens here, and reuses that of the last time.
  // `exchange`, `access` and `scratch` must stay as they are for every run.
  void Prepare(const Exchange& exchange, ChooseRoute choose,
               TensorAccess& access, Scratch& scratch);

  bool needs_only_the_vote() const { return openings_.empty(); }

  // The first step of a run: sends the streams that travel with the vote.
  void SendWithVote();

  // The rest, once the ranks have agreed. Returns when this rank has all its
  // data, and may exit. An error means that the transport has failed.
  // `single_copy` is as for Transfer.
  absl::Status Run(Channel& channel, bool single_copy);

 private:
  // The transfers in one direction of one route.
  struct Queue {
    Route* route = nullptr;
    bool sends = false;
    int64_t chunk_bytes = 0;
    size_t streams = 0;
    // The next message of each stream that has one, in the order of turns.
    TransferQueue waiting;
    TransferQueue started;

    void Clear();
  };

  // A stream's first message.
  struct Opening {
    size_t stage;
    size_t queue;
    TurnedTransfer first;
  };

  // In engine_prepare.cc.
  Opening& Open(size_t stage, Route& route, bool sends, int peer,
                const Stream& stream);
  StreamUse UseOf(const Opening& opening) const;
  void OpenReceives(size_t stage, const Stage::Incoming& incoming,
                    ChooseRoute choose, Scratch& scratch);
  AddendWriter::Shared PrepareTeam(const Stage& stage,
                                   const Stage::Incoming& incoming,
                                   const StreamUse& addends);

  // In engine_run.cc.
  void FinishAll(std::vector<Opening>& with_vote);
  absl::Status RunStage(const Stage& stage, Channel& channel);
  static void StartWhatFits(Queue& queue);
  Queue* Earliest(bool with_sends);
  bool FinishSend(const Stage& stage, Queue& queue);
  absl::Status WaitFor(Queue& queue);

  const int rank_;
  const int size_;
  const int64_t chunk_bytes_;

  const Exchange* exchange_ = nullptr;
  TensorAccess* access_ = nullptr;
  ReusableList<Queue> queues_;
  // Each by stage, then by turn. Those of the vote never enter their queue.
  std::vector<Opening> sent_with_vote_;
  std::vector<Opening> received_with_vote_;
  std::vector<Opening> openings_;
  std::vector<AddendWriter> addends_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_ENGINE_ENGINE_H_
