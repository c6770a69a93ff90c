// The half of Engine that runs once for a call: routes, turns and scratch.

#include <algorithm>
#include <optional>
#include <tuple>

#include "shardkit/collectives/engine/engine.h"

namespace shardkit::internal {
namespace {

// The numbers of StreamUse::queue. The engine's own queues follow these.
constexpr int kOwnAddends = 0;
constexpr int kReducedResults = 1;
constexpr int kRunningResult = 2;
constexpr int kFirstRouteQueue = 3;

// Room for more transfers in flight is made only when they are.
constexpr int kMostReserved = 64;

}  // namespace

void Engine::Queue::Clear() {
  streams = 0;
  waiting.Clear();
  started.Clear();
}

void Engine::Prepare(const Exchange& exchange, ChooseRoute choose,
                     TensorAccess& access, Scratch& scratch) {
  exchange_ = &exchange;
  access_ = &access;
  queues_.Clear();
  sent_with_vote_.clear();
  received_with_vote_.clear();
  openings_.clear();
  addends_.clear();
  scratch.Clear(chunk_bytes_);

  // Transfers point to these, so they must not move.
  size_t addends = 0;
  for (const Stage& stage : exchange.stages()) {
    if (!stage.reduction()) continue;
    for (const auto& incoming : stage.incoming())
      addends += incoming.team.size();
  }
  addends_.reserve(addends);

  for (size_t index = 0; index < exchange.stages().size(); ++index) {
    const Stage& stage = exchange.stages()[index];
    for (const auto& [peer, stream, team, position] : stage.outgoing()) {
      Opening& opening = Open(index, choose(index, peer, true, stream),
                              /*sends=*/true, peer, stream);
      opening.first.turn.team = team;
      opening.first.turn.position = position;
      opening.first.transfer.reader = &access.ReaderFor(UseOf(opening));
    }
    for (const Stage::Incoming& incoming : stage.incoming()) {
      OpenReceives(index, incoming, choose, scratch);
    }
  }
  for (std::vector<Opening>* list :
       {&sent_with_vote_, &received_with_vote_, &openings_}) {
    if (list->size() < 2) continue;
    std::sort(list->begin(), list->end(), [](const auto& a, const auto& b) {
      return std::tie(a.stage, a.first.turn) < std::tie(b.stage, b.first.turn);
    });
  }
  for (Queue& queue : queues_) {
    const Route::Traits& traits = queue.route->traits();
    if (traits.travels_with_vote) continue;
    queue.waiting.Reserve(queue.streams);
    queue.started.Reserve(std::min(traits.in_flight, kMostReserved));
  }
}

Engine::Opening& Engine::Open(size_t stage, Route& route, bool sends, int peer,
                              const Stream& stream) {
  size_t index = 0;
  while (index < queues_.size() &&
         (queues_[index].route != &route || queues_[index].sends != sends)) {
    ++index;
  }
  Queue& queue = index < queues_.size() ? queues_[index] : queues_.Add();
  queue.route = &route;
  queue.sends = sends;
  const int64_t on_device = route.traits().device_chunk_bytes;
  queue.chunk_bytes = on_device != 0 ? on_device : chunk_bytes_;
  ++queue.streams;

  const bool with_vote = route.traits().travels_with_vote;
  std::vector<Opening>& list = !with_vote ? openings_
                               : sends    ? sent_with_vote_
                                          : received_with_vote_;
  Opening& opening = list.emplace_back(Opening{stage, index, {}});
  auto& [turn, transfer] = opening.first;
  turn.distance = ((sends ? peer - rank_ : rank_ - peer) + size_) % size_;
  transfer.peer = peer;
  transfer.stream = &stream;
  transfer.message =
      with_vote ? stream.All() : stream.Next({}, queue.chunk_bytes);
  return opening;
}

StreamUse Engine::UseOf(const Opening& opening) const {
  const Stream* const stream = opening.first.transfer.stream;
  const Queue& queue = queues_[opening.queue];
  const Route::Traits& traits = queue.route->traits();
  return {stream, std::min(stream->size(), queue.chunk_bytes),
          kFirstRouteQueue + static_cast<int>(opening.queue), traits.loans,
          traits.device_chunk_bytes != 0};
}

void Engine::OpenReceives(size_t stage, const Stage::Incoming& incoming,
                          ChooseRoute choose, Scratch& scratch) {
  const Stream& stream = incoming.stream;
  const auto open = [&](int peer) -> Opening& {
    return Open(stage, choose(stage, peer, false, stream), /*sends=*/false,
                peer, stream);
  };
  if (!exchange_->stages()[stage].reduction()) {
    Opening& opening = open(incoming.team.front());
    opening.first.transfer.writer = &access_->WriterFor(UseOf(opening));
    return;
  }
  std::optional<AddendWriter::Shared> shared;
  for (int i = 0; i < static_cast<int>(incoming.team.size()); ++i) {
    if (incoming.team[i] == rank_) continue;
    Opening& opening = open(incoming.team[i]);
    opening.first.turn.team = incoming.team.front();
    opening.first.turn.position = i;
    const StreamUse use = UseOf(opening);
    if (!shared)
      shared = PrepareTeam(exchange_->stages()[stage], incoming, use);
    opening.first.transfer.writer = &addends_.emplace_back(
        *shared, i, scratch.Require(use.queue, use.loans, use.largest_message));
  }
}

AddendWriter::Shared Engine::PrepareTeam(const Stage& stage,
                                         const Stage::Incoming& incoming,
                                         const StreamUse& addends) {
  const auto use = [&](const Stream& stream, int queue, int times = 1) {
    return StreamUse{&stream, times * addends.largest_message, queue,
                     /*loans=*/0, addends.in_device_memory};
  };
  return {&*stage.reduction(),
          &incoming,
          rank_,
          incoming.own.size() == 0
              ? nullptr
              : &access_->ReaderFor(use(incoming.own, kOwnAddends)),
          &access_->WriterFor(stage.reduction()->reducer.widens()
                                  ? use(incoming.wide, kReducedResults, 2)
                                  : use(incoming.stream, kReducedResults)),
          &access_->AccumulatorsFor(use(incoming.stream, kRunningResult))};
}

}  // namespace shardkit::internal
