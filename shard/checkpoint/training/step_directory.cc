#include "shardkit/shard/checkpoint/step_directory.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/training/save_worker.h"
#include "shardkit/shard/checkpoint/training/step_store.h"
#include "shardkit/shard/internal/agree.h"

namespace shardkit {

using internal::Annotate;
using internal::DoAndAgree;
using internal::Invalid;
using internal::Signature;

struct StepDirectory::State {
  State(const ProcessGroup& group, internal::StepStore steps)
      : store(std::move(steps)), worker(group) {}

  // These are collective. A call on the group goes behind the background save,
  // so each operation makes one before it touches a file.
  absl::Status OnFirstRank(absl::string_view operation,
                           absl::FunctionRef<absl::Status()> work) const;
  absl::Status Save(int64_t step, const DistributedDictView& tensors,
                    const SaveOptions& options) const;

  const internal::StepStore store;
  internal::SaveWorker worker;  // Last, since its destructor waits for a save.
};

absl::Status StepDirectory::State::OnFirstRank(
    absl::string_view operation, absl::FunctionRef<absl::Status()> work) const {
  return DoAndAgree(worker.group(), operation, [&] {
    if (worker.group().rank() != GroupRank(0)) return absl::OkStatus();
    const absl::Status status = work();
    if (status.ok()) return absl::OkStatus();
    return Annotate(status, "in ", internal::Quote(store.root()));
  });
}

absl::Status StepDirectory::State::Save(int64_t step,
                                        const DistributedDictView& tensors,
                                        const SaveOptions& options) const {
  constexpr char kName[] = "StepDirectory::Save";
  const ProcessGroup& group = worker.group();
  std::string path;
  const auto check = [&] {
    if (step < 0) return Invalid("the step is ", step, "; expected at least 0");
    if (options.format != SaveFormat::kPerRank) {
      return Invalid("a step needs the format kPerRank");
    }
    if (!options.copy_files_from.empty()) {
      return Invalid(
          "a step cannot have `copy_files_from`, since the copies would "
          "outlive it; keep those files beside the steps");
    }
    path = store.PathOf(step);
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(DoAndAgree(
      group, kName, check,
      [&](Signature& signature) { signature.Add("the step", step); }));

  std::optional<internal::StepClaim> claim;
  SHARDKIT_RETURN_IF_ERROR(OnFirstRank(kName, [&] {
    SHARDKIT_ASSIGN_OR_RETURN(auto taken, store.BeginSave(step));
    claim.emplace(std::move(taken));
    return absl::OkStatus();
  }));
  absl::Status status = SaveCheckpoint(group, path, tensors, options);
  // Other ranks may still be writing, so the step is left for a later Reclaim.
  if (!status.ok() && !group.status().ok()) return status;
  status.Update(OnFirstRank(kName, [&] {
    if (status.ok()) return store.FinishSave(step, *std::move(claim));
    store.CancelSave(step, *std::move(claim));
    return absl::OkStatus();
  }));
  return status;
}

absl::StatusOr<StepDirectory> StepDirectory::Open(
    const ProcessGroup& group, const std::string& path,
    const StepDirectoryOptions& options) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto own, group.Subgroup(group.ranks()));
  std::shared_ptr<State> state;
  const auto make = [&] {
    if (options.keep < 1) {
      return Invalid("`keep` is ", options.keep, "; expected at least 1");
    }
    if (options.abandoned_after <= absl::ZeroDuration()) {
      return Invalid("`abandoned_after` is ",
                     absl::FormatDuration(options.abandoned_after),
                     "; expected a positive time");
    }
    SHARDKIT_ASSIGN_OR_RETURN(std::string root, internal::AbsolutePath(path));
    if (root.back() != '/') root += '/';
    state = std::make_shared<State>(
        *own, internal::StepStore(root, options.keep, options.abandoned_after));
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(
      DoAndAgree(group, "StepDirectory::Open", make, [&](Signature& signature) {
        signature.Add("`keep`", options.keep);
        signature.Add("`abandoned_after`",
                      absl::FormatDuration(options.abandoned_after));
      }));
  return StepDirectory(std::move(state));
}

std::string StepDirectory::PathOf(int64_t step) const {
  return state_->store.PathOf(step);
}

absl::StatusOr<std::optional<int64_t>> StepDirectory::Latest(
    int64_t at_most) const {
  constexpr char kName[] = "StepDirectory::Latest";
  const ProcessGroup& group = state_->worker.group();
  SHARDKIT_RETURN_IF_ERROR(DoAndAgree(
      group, kName, absl::OkStatus,
      [&](Signature& signature) { signature.Add("`at_most`", at_most); }));
  int64_t step = -1;
  SHARDKIT_RETURN_IF_ERROR(state_->OnFirstRank(kName, [&] {
    SHARDKIT_ASSIGN_OR_RETURN(const auto found, state_->store.Latest(at_most));
    step = found.value_or(-1);
    return absl::OkStatus();
  }));
  SHARDKIT_RETURN_IF_ERROR(group.Broadcast(
      *TensorView::Create(&step, DType::kI64, {}), GroupRank(0)));
  if (step < 0) return std::nullopt;
  return step;
}

absl::Status StepDirectory::Save(int64_t step,
                                 const DistributedDictView& tensors,
                                 const SaveOptions& options) const {
  return state_->Save(step, tensors, options);
}

Work StepDirectory::StartSave(int64_t step, const DistributedDictView& tensors,
                              const SaveOptions& options) const {
  const auto make_write = [&]() -> absl::StatusOr<internal::SaveWorker::Write> {
    return [state = state_.get(), step](const DistributedDictView& copies,
                                        const SaveOptions& kept) {
      return state->Save(step, copies, kept);
    };
  };
  return state_->worker.Start("StepDirectory::StartSave", tensors, options,
                              make_write);
}

absl::Status StepDirectory::Reclaim() const {
  constexpr char kName[] = "StepDirectory::Reclaim";
  SHARDKIT_RETURN_IF_ERROR(
      DoAndAgree(state_->worker.group(), kName, absl::OkStatus));
  return state_->OnFirstRank(kName, [&] { return state_->store.Reclaim(); });
}

}  // namespace shardkit
