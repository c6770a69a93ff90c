// A rank for the launchers' tests. It joins the job, then takes the steps that
// its arguments name. If the first is "hasty", the progress timeout is 2 s, and
// if it is "impatient", the set-up timeout is half a second.

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {
namespace {

void Say(const std::string& line) { std::cout << line + "\n" << std::flush; }

absl::Status Sum(const ProcessGroup& group) {
  const int rank = group.rank().value();
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor tensor,
                            Tensor::FromValues<int64_t>({1}, {rank + 1}));
  SHARDKIT_RETURN_IF_ERROR(group.AllReduce(tensor));
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t sum, tensor.At<int64_t>({0}));
  Say(absl::StrCat("rank ", rank, " of ", group.size(), " has the sum ", sum));
  return absl::OkStatus();
}

// Moves 1 MiB from the last rank to rank 0.
absl::Status Transfer(const ProcessGroup& group) {
  const GroupRank last(group.size() - 1);
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor tensor,
                            Tensor::Zeros(DType::kU8, {1 << 20}));
  if (group.rank() == last) {
    SHARDKIT_RETURN_IF_ERROR(group.Send(tensor, GroupRank(0)));
  } else if (group.rank() == GroupRank(0)) {
    SHARDKIT_RETURN_IF_ERROR(group.ReceiveInto(tensor, last));
  }
  return group.Barrier();
}

// Each of these calls ends with 16 MiB on every rank.
absl::Status Collective(const ProcessGroup& group, const std::string& name) {
  const int64_t count = (4 << 20) / (name == "all-gather" ? group.size() : 1);
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor tensor,
                            Tensor::Zeros(DType::kF32, {count}));
  if (name == "all-gather") return group.AllGather(tensor).status();
  return name == "broadcast" ? group.Broadcast(tensor, GroupRank(0))
                             : group.AllReduce(tensor);
}

// Transfers until that fails. All ranks but the last then form a new group.
absl::StatusOr<ProcessGroup> Outlive(const ProcessGroup& group) {
  absl::Status status;
  while (status.ok()) status = Transfer(group);
  if (group.rank().value() == group.size() - 1) return status;
  Say(status.ToString());
  setenv("WORLD_SIZE", absl::StrCat(group.size() - 1).c_str(), /*replace=*/1);
  return ProcessGroup::FromEnvironment();
}

absl::Status Run(const std::vector<std::string>& steps) {
  GroupOptions options;
  if (!steps.empty() && steps[0] == "hasty") {
    options.progress_timeout = absl::Seconds(2);
  }
  if (!steps.empty() && steps[0] == "impatient") {
    options.setup_timeout = absl::Milliseconds(500);
  }
  SHARDKIT_ASSIGN_OR_RETURN(ProcessGroup group,
                            ProcessGroup::FromEnvironment(options));
  for (const std::string& step : steps) {
    if (step == "sum") {
      SHARDKIT_RETURN_IF_ERROR(Sum(group));
    } else if (step == "rejoin") {
      SHARDKIT_ASSIGN_OR_RETURN(group, ProcessGroup::FromEnvironment(options));
    } else if (step == "transfer") {
      SHARDKIT_RETURN_IF_ERROR(Transfer(group));
    } else if (step == "broadcast" || step == "all-gather" ||
               step == "all-reduce") {
      SHARDKIT_RETURN_IF_ERROR(Collective(group, step));
    } else if (step == "forever") {
      while (true) SHARDKIT_RETURN_IF_ERROR(Transfer(group));
    } else if (step == "outlive") {
      SHARDKIT_ASSIGN_OR_RETURN(group, Outlive(group));
    } else if (step == "crash") {
      if (group.rank() == GroupRank(1)) std::raise(SIGKILL);
    } else if (step == "give-up") {
      if (group.rank() == GroupRank(1)) return absl::NotFoundError("no model");
    } else if (step != "hasty" && step != "impatient") {
      return absl::InvalidArgumentError("unknown step " + step);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardkit

int main(int argc, char** argv) {
  const absl::Status status = shardkit::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.ToString() + "\n";
  return status.raw_code();
}
