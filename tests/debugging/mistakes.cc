// Jobs that go wrong as people's do, for stuck_jobs_test.py.

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call_label.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/distribute.h"

namespace shardkit {
namespace {

absl::Status Sum(const ProcessGroup& group, absl::string_view name = "") {
  std::vector<float> values(4, 1);
  const CallLabel label(name);
  return group.AllReduce(*TensorView::Of(values));
}

absl::Status Sleep(const ProcessGroup& group) {
  const PreparedCall barrier = group.PrepareBarrier();
  for (int i = 0; i < 100; ++i)
    SHARDKIT_RETURN_IF_ERROR(i < 90 ? Sum(group) : barrier.Run());
  while (group.rank().value() == group.size() - 2 &&
         !std::filesystem::exists("wake"))
    absl::SleepFor(absl::Milliseconds(20));
  return Sum(group, "loss\x1b[2J");
}

absl::Status SendFirst(const ProcessGroup& group) {
  std::vector<float> values(4);
  return group.Send(*TensorView::Of(values),
                    GroupRank((group.rank().value() + 1) % group.size()));
}

absl::Status CrossGroups(const ProcessGroup& group) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto mesh,
                            DeviceMesh::Create(group, {2}, {"tp"}));
  SHARDKIT_ASSIGN_OR_RETURN(const ProcessGroup tp, mesh.Group("tp"));
  group.SetName("dp");
  const bool first = group.rank() == GroupRank(0);
  SHARDKIT_RETURN_IF_ERROR(Sum(first ? tp : group));
  return Sum(first ? group : tp);
}

absl::Status CrossTensors(const ProcessGroup& group) {
  SHARDKIT_RETURN_IF_ERROR(Sum(group, "first"));
  return Sum(group, group.rank() == GroupRank(1) ? "bias" : "weight");
}

absl::Status PostEarly(const ProcessGroup& group) {
  CrossTensors(group).IgnoreError();
  SHARDKIT_RETURN_IF_ERROR(Sum(group));
  std::vector<float> in(4);
  std::vector<float> out(4);
  const GroupRank peer(1 - group.rank().value());
  const Work work = group.PrepareReceive(*TensorView::Of(in), peer).Start();
  while (!std::filesystem::exists("wake"))
    absl::SleepFor(absl::Milliseconds(20));
  SHARDKIT_RETURN_IF_ERROR(group.Send(*TensorView::Of(out), peer));
  return work.Wait();
}

absl::Status SaveAndLoad(const ProcessGroup& group) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto mesh,
                            DeviceMesh::Create(group, {group.size()}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto rows, mesh.Spec({Shard(0)}));
  std::vector<float> values(1 << 16);
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto own,
      DTensor::FromLocal(group, Tensor::Borrow(*TensorView::Of(values)), rows));
  const DTensorDict model = {{"a \"name\"", own}};
  SHARDKIT_RETURN_IF_ERROR(SaveCheckpoint(group, "saved", model));
  SHARDKIT_RETURN_IF_ERROR(LoadCheckpointInto(group, "saved", model));
  SHARDKIT_RETURN_IF_ERROR(
      Redistribute(group, model, [&](const std::string&, const TensorType&) {
        return mesh.Spec({Replicate()});
      }).status());
  return Sleep(group);
}

absl::Status MakeMistake(const std::string& name) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto group, ProcessGroup::FromEnvironment());
  if (name == "sleep") return Sleep(group);
  if (name == "early") return PostEarly(group);
  if (name == "ring") return SendFirst(group);
  if (name == "groups") return CrossGroups(group);
  if (name == "tensors") return CrossTensors(group);
  return SaveAndLoad(group);
}

}  // namespace
}  // namespace shardkit

int main(int argc, char** argv) {
  const absl::Status status = shardkit::MakeMistake(argc > 1 ? argv[1] : "");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
