#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_HOST_HOST_ACCESS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_HOST_HOST_ACCESS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "shardkit/collectives/transport/host/copy_thread.h"
#include "shardkit/collectives/transport/host/local_copies.h"
#include "shardkit/collectives/transport/scratch.h"
#include "shardkit/collectives/transport/tensor_access.h"

namespace shardkit::internal {

// Reaches tensors in host memory. It lends a contiguous message where it lies,
// and packs any other into a slot of `scratch`. Nothing here can fail.
class HostAccess final : public TensorAccess {
 public:
  // `repeated` says that the call is prepared for many runs.
  HostAccess(Scratch& scratch, CopyThread& copy_thread, bool repeated);
  ~HostAccess() override;

  // Lists the local copies, and decides which stage, if any, uses the copy
  // thread.
  void Prepare(const Exchange& exchange);

  StreamReader& ReaderFor(const StreamUse& use) override;
  StreamWriter& WriterFor(const StreamUse& use) override;
  Accumulators& AccumulatorsFor(const StreamUse& use) override;

  absl::Status BeginRun(const Exchange&,
                        absl::FunctionRef<absl::Status()>) override {
    return absl::OkStatus();
  }
  void EndRun() override { copies_.End(); }
  absl::Status status() const override { return absl::OkStatus(); }

  void BeginStage(const Stage& stage) override;
  bool CopyInGap(int64_t bytes) override;
  bool CopyRest(int64_t bytes) override;
  void EndStage() override { copies_.End(); }

 private:
  struct Queue;

  struct HostAccumulators final : Accumulators {
    std::byte* Slot(int index) const override { return slots->at(index); }
    void Copy(const std::byte* from, std::byte* to, int64_t bytes) override;
    void Step(const Reduction& reduction, const std::byte* lhs,
              const std::byte* rhs, std::byte* out, int64_t count, bool first,
              bool last) override;

    const ScratchSlots* slots = nullptr;
  };

  Queue& QueueFor(const StreamUse& use);

  Scratch& scratch_;
  CopyThread& copy_thread_;
  const bool repeated_;
  const Stage* helped_ = nullptr;  // The stage that uses that thread, if any.
  std::vector<std::unique_ptr<Queue>> queues_;
  HostAccumulators accumulators_;
  LocalCopies copies_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_HOST_HOST_ACCESS_H_
