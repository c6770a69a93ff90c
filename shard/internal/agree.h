#ifndef SHARDKIT_SHARD_INTERNAL_AGREE_H_
#define SHARDKIT_SHARD_INTERNAL_AGREE_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit::internal {

// Collective. Does local `work`, which may be slow, and then tells every rank
// of an error or an exception on any.
inline absl::Status DoAndAgree(
    const ProcessGroup& group, absl::string_view operation,
    absl::FunctionRef<absl::Status()> work,
    Describe describe = [](Signature&) {}) {
  absl::Status own = CatchExceptions(work);
  return group.communicator().Run(
      operation, [&](Exchange&) { return own; }, describe);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_AGREE_H_
