#include "shardkit/collectives/transport/in_process/parcel_route.h"

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {

bool ParcelRoute::IsReady(const Transfer& transfer) const {
  if (transfer.is_send()) return sent_.size() < slots_ || sent_.front()->read;
  return parcels_.count({transfer.peer, rank_}) > 0;
}

bool ParcelRoute::TryFinish(Transfer& transfer) {
  if (!transfer.complete && (!IsReady(transfer) || scheduler_.OneIn(4))) {
    return false;
  }
  const Stream::Message& message = transfer.message;
  if (transfer.is_send()) {
    if (sent_.size() == slots_) sent_.pop_front();
    Parcel& parcel = *sent_.emplace_back(std::make_shared<Parcel>());
    parcel.bytes.resize(message.size);
    transfer.reader->Read(*transfer.stream, message, parcel.bytes.data());
    parcels_[{rank_, transfer.peer}].push_back(sent_.back());
  } else {
    const auto queue = parcels_.find({transfer.peer, rank_});
    Parcel& parcel = *queue->second.front();
    if (static_cast<int64_t>(parcel.bytes.size()) == message.size) {
      transfer.writer->Write(*transfer.stream, message, parcel.bytes.data());
    } else {
      scheduler_
          .Fail(absl::InternalError(
              absl::StrCat("a message has ", parcel.bytes.size(),
                           " bytes, but its receiver expects ", message.size)))
          .IgnoreError();
    }
    parcel.read = true;
    queue->second.pop_front();
    if (queue->second.empty()) parcels_.erase(queue);
  }
  scheduler_.Wake(members_[transfer.peer]);
  scheduler_.MaybeYield(members_[rank_]);
  return true;
}

absl::Status ParcelRoute::Wait(Transfer& transfer) {
  SHARDKIT_RETURN_IF_ERROR(
      scheduler_.Await(members_[rank_], [&] { return IsReady(transfer); }));
  transfer.complete = true;
  return absl::OkStatus();
}

}  // namespace shardkit::internal
