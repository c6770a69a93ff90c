#include "shardkit/collectives/call/communicator.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/engine/engine.h"

namespace shardkit::internal {
namespace {

bool LogIsOn() {
  const char* value = std::getenv("SHARDKIT_LOG");
  return value != nullptr && *value != '\0' && absl::string_view(value) != "0";
}

}  // namespace

std::shared_ptr<Communicator> Communicator::Create(
    std::shared_ptr<Transport> transport, const GroupOptions& options,
    uint64_t id, std::vector<int> members, int rank) {
  return {new Communicator(std::move(transport), options, id,
                           std::move(members), rank),
          // A forked child has none of the threads, and shares Gloo's epoll
          // set. Tearing down would hang the child and cut off the parent.
          [](Communicator* self) {
            if (self->process_ == ProcessId()) delete self;
          }};
}

Communicator::Communicator(std::shared_ptr<Transport> transport,
                           GroupOptions options, uint64_t id,
                           std::vector<int> members, int rank)
    : transport_(std::move(transport)),
      options_(std::move(options)),
      id_(id),
      members_(std::move(members)),
      ranks_(members_.begin(), members_.end()),
      rank_(rank),
      process_(ProcessId()),
      log_(LogIsOn()),
      channel_(transport_->OpenChannel(id, members_)),
      agreement_(*transport_, *channel_, members_, rank, options_.chunk_bytes) {
  for (int i = 0; i < size(); ++i) index_of_[members_[i]] = i;
}

absl::StatusOr<int> Communicator::IndexOf(GlobalRank rank) const {
  const auto found = index_of_.find(rank.value());
  if (found != index_of_.end()) return found->second;
  return Invalid("rank ", rank.value(), " is not in the group, which has ",
                 RankList(members_));
}

absl::Status Communicator::CheckRank(absl::string_view what,
                                     GroupRank rank) const {
  if (rank.value() >= 0 && rank.value() < size()) return absl::OkStatus();
  return Invalid(what, " is group rank ", rank.value(), "; expected 0 to ",
                 size() - 1);
}

absl::Status Communicator::Call(absl::string_view operation, Prepare prepare,
                                Describe describe, std::optional<int> partner) {
  if (process_ != ProcessId()) {
    return InContext(operation, absl::FailedPreconditionError(
                                    "a forked child cannot use its parent's "
                                    "group"));
  }
  if (busy_.exchange(true, std::memory_order_acquire)) {
    return InContext(operation,
                     absl::FailedPreconditionError(
                         "the group is already in a call; give each thread a "
                         "subgroup of its own"));
  }
  const auto start = std::chrono::steady_clock::now();
  Bytes bytes;
  absl::Status status = channel_->BeginCall(partner);
  if (status.ok()) {
    bool finished = false;
    status = CatchExceptions([&] {
      absl::Status result =
          CallAlone(operation, prepare, describe, partner, bytes);
      finished = true;
      return result;
    });
    if (!finished) {
      status = transport_->Fail(Annotate(status, "rank ", members_[rank_]));
    }
    channel_->EndCall();
  }
  Record(operation, status, bytes,
         absl::FromChrono(std::chrono::steady_clock::now() - start));
  busy_.store(false, std::memory_order_release);
  if (!status.ok() && status == transport_->status()) {
    status = absl::Status(
        status.code(),
        absl::StrCat(status.message(), "; this group is now closed"));
  }
  return InContext(operation, status);
}

absl::Status Communicator::CallAlone(absl::string_view operation,
                                     Prepare prepare, Describe describe,
                                     std::optional<int> partner, Bytes& bytes) {
  Exchange exchange;
  Pipeline pipeline(*channel_, exchange, rank_, size(),
                    {options_.chunk_bytes, options_.window,
                     agreement_.PayloadLimit(partner)});
  const absl::Status own = CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(prepare(exchange));
    return pipeline.Prepare();
  });
  SHARDKIT_RETURN_IF_ERROR(agreement_.Reach(
      partner, own,
      [&](Signature& signature) {
        signature.Add("the operation", partner ? "Send or Receive" : operation);
        describe(signature);
      },
      [&](int peer, std::byte* out) { return pipeline.PackPayload(peer, out); },
      pipeline.uses_device()));
  // If this throws, the scratch memory must outlive the open connections.
  const absl::Status moved = CatchExceptions([&] {
    return pipeline.Run([&](int peer) { return agreement_.PayloadFrom(peer); });
  });
  if (!moved.ok()) return transport_->Fail(moved);
  SHARDKIT_RETURN_IF_ERROR(agreement_.Confirm(pipeline.device_status()));
  bytes = BytesOf(exchange);
  return absl::OkStatus();
}

Communicator::Bytes Communicator::BytesOf(const Exchange& exchange) const {
  Bytes bytes;
  for (const Stage& stage : exchange) {
    for (const auto& [peer, outgoing] : stage.outgoing()) {
      bytes.sent += outgoing.stream.size();
    }
    for (const auto& [leader, incoming] : stage.incoming()) {
      for (const int peer : incoming.team) {
        if (peer != rank_) bytes.received += incoming.stream.size();
      }
    }
  }
  return bytes;
}

void Communicator::Record(absl::string_view operation,
                          const absl::Status& status, Bytes bytes,
                          absl::Duration time) {
  if (log_) {
    const std::string line =
        absl::StrCat("shardkit: rank=", members_[rank_], " group_size=", size(),
                     " operation=", operation, " transport=", TransportName(),
                     " sent=", bytes.sent, " received=", bytes.received,
                     " microseconds=", absl::ToInt64Microseconds(time),
                     " status=", absl::StatusCodeToString(status.code()), "\n");
    std::fputs(line.c_str(), stderr);
  }
  const std::lock_guard lock(usage_mutex_);
  ++usage_.calls;
  usage_.failed_calls += status.ok() ? 0 : 1;
  usage_.bytes.sent += bytes.sent;
  usage_.bytes.received += bytes.received;
  usage_.time += time;
}

int Communicator::CountSharedPeers() const {
  const Ring* ring = channel_->ring();
  int count = 0;
  for (int peer = 0; ring != nullptr && peer < size(); ++peer) {
    if (peer != rank_ && ring->Reaches(peer)) ++count;
  }
  return count;
}

absl::string_view Communicator::TransportName() const {
  const int shared = CountSharedPeers();
  if (shared == 0) return "tcp";
  return shared == size() - 1 ? "shm" : "shm+tcp";
}

Communicator::Usage Communicator::usage() const {
  const std::lock_guard lock(usage_mutex_);
  return usage_;
}

void Communicator::ResetUsage() {
  const std::lock_guard lock(usage_mutex_);
  usage_ = {};
}

std::shared_ptr<Communicator> Communicator::Subgroup(std::vector<int> members,
                                                     uint64_t occasion) const {
  Signature identity;
  identity.Mix(id_);
  identity.Mix(occasion);
  for (const int member : members) identity.Mix(member);
  const auto self = std::find(members.begin(), members.end(), members_[rank_]);
  const int rank = static_cast<int>(self - members.begin());
  return Create(transport_, options_, identity.digest()[0], std::move(members),
                rank);
}

absl::Status Communicator::InContext(absl::string_view operation,
                                     const absl::Status& status) const {
  if (status.ok()) return status;
  if (id_ == 0) {
    return Annotate(status, operation, " on rank ", rank_, " of ", size());
  }
  return Annotate(status, operation, " on rank ", members_[rank_],
                  " (group rank ", rank_, " of ", size(), ")");
}

void Communicator::Abort(absl::string_view reason) {
  if (process_ != ProcessId()) return;
  transport_
      ->Fail(absl::AbortedError(
          absl::StrCat("rank ", members_[rank_], " called Abort",
                       reason.empty() ? "" : ": ", reason)))
      .IgnoreError();
}

absl::Status Communicator::status() const { return transport_->status(); }

}  // namespace shardkit::internal
