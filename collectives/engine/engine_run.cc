// The half of Engine that runs every time. Nothing here allocates, unless a
// route keeps very many messages in flight.

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/engine/engine.h"

namespace shardkit::internal {
namespace {

void ExpectStream(const Transfer& first) {
  if (first.is_send()) {
    first.reader->Expect(*first.stream, first.message);
  } else {
    first.writer->Expect(*first.stream, first.message);
  }
}

}  // namespace

void Engine::FinishAll(std::vector<Opening>& with_vote) {
  for (Opening& opening : with_vote) {
    queues_[opening.queue].route->TryFinish(opening.first.transfer);
  }
}

void Engine::SendWithVote() {
  for (const Opening& opening : sent_with_vote_) {
    ExpectStream(opening.first.transfer);
  }
  FinishAll(sent_with_vote_);
}

absl::Status Engine::Run(Channel& channel, bool single_copy) {
  constexpr int64_t kLastSliceBytes = 4 << 20;
  for (const Opening& opening : received_with_vote_) {
    ExpectStream(opening.first.transfer);
  }
  auto opening = openings_.begin();
  for (size_t index = 0; index < exchange_->stages().size(); ++index) {
    const Stage& stage = exchange_->stages()[index];
    if (stage.empty()) continue;
    const auto first = opening;
    for (; opening != openings_.end() && opening->stage == index; ++opening) {
      ExpectStream(opening->first.transfer);
      opening->first.transfer.single_copy = single_copy;
      queues_[opening->queue].waiting.Push(opening->first);
    }
    access_->BeginStage(stage);
    if (index == 0) FinishAll(received_with_vote_);
    if (opening != first) SHARDKIT_RETURN_IF_ERROR(RunStage(stage, channel));
    while (access_->CopyRest(kLastSliceBytes)) {
      SHARDKIT_RETURN_IF_ERROR(channel.NoteProgress());
    }
    access_->EndStage();
  }
  if (needs_only_the_vote()) return absl::OkStatus();
  for (const Queue& queue : queues_) {
    SHARDKIT_RETURN_IF_ERROR(queue.route->Flush());
  }
  return absl::OkStatus();
}

// Moves the messages that are queued.
absl::Status Engine::RunStage(const Stage& stage, Channel& channel) {
  while (true) {
    // Receives first, since a peer's send may have to wait for ours to start.
    for (const bool sends : {false, true}) {
      for (Queue& queue : queues_) {
        if (queue.sends == sends) StartWhatFits(queue);
      }
    }
    bool moved = false;
    for (Queue& queue : queues_) {
      if (queue.sends) moved |= FinishSend(stage, queue);
    }
    // Receives finish strictly by turn, whatever their routes, since that is
    // the order in which addends are combined.
    if (Queue* const queue = Earliest(/*with_sends=*/false);
        queue != nullptr &&
        queue->route->TryFinish(queue->started.front().transfer)) {
      queue->started.Pop();
      moved = true;
    }
    if (!moved) {
      Queue* const queue = Earliest(/*with_sends=*/true);
      if (queue == nullptr) return absl::OkStatus();
      SHARDKIT_RETURN_IF_ERROR(WaitFor(*queue));
    }
    SHARDKIT_RETURN_IF_ERROR(channel.NoteProgress());
  }
}

// Streams take turns: once a message has started, the next one of its stream
// goes to the back of the queue.
void Engine::StartWhatFits(Queue& queue) {
  while (!queue.waiting.empty() &&
         queue.started.size() < queue.route->traits().in_flight) {
    TurnedTransfer next = queue.waiting.front();
    if (!queue.route->Start(queue.waiting.front().transfer)) return;
    queue.started.Push(queue.waiting.front());
    queue.waiting.Pop();
    Stream::Message& message = next.transfer.message;
    message = next.transfer.stream->Next(message, queue.chunk_bytes);
    ++next.turn.number;
    if (message.size > 0) queue.waiting.Push(next);
  }
}

// The queue whose oldest started transfer has the earliest turn, or null. A
// send wins a tie, since its peer's receive may be waiting for it.
Engine::Queue* Engine::Earliest(bool with_sends) {
  Queue* earliest = nullptr;
  for (Queue& queue : queues_) {
    if (queue.started.empty() || (queue.sends && !with_sends)) continue;
    if (earliest != nullptr) {
      const Turn& turn = queue.started.front().turn;
      const Turn& best = earliest->started.front().turn;
      if (queue.sends ? best < turn : !(turn < best)) continue;
    }
    earliest = &queue;
  }
  return earliest;
}

bool Engine::FinishSend(const Stage& stage, Queue& queue) {
  if (queue.started.empty()) return false;
  Transfer& transfer = queue.started.front().transfer;
  if (!queue.route->TryFinish(transfer)) return false;
  // In an all-gather the bytes that stay are also those that leave, so copying
  // them in step with one peer's messages finds them in the cache.
  if (!queue.route->traits().moves_in_background &&
      transfer.peer == stage.outgoing()[0].peer) {
    access_->CopyInGap(transfer.message.size);
  }
  queue.started.Pop();
  return true;
}

// Spends the time on copies within this rank, if any are left.
absl::Status Engine::WaitFor(Queue& queue) {
  Transfer& transfer = queue.started.front().transfer;
  if (queue.route->traits().moves_in_background) {
    access_->CopyInGap(transfer.message.size);
  } else if (access_->CopyInGap(chunk_bytes_)) {
    return absl::OkStatus();
  }
  return queue.route->Wait(transfer);
}

}  // namespace shardkit::internal
