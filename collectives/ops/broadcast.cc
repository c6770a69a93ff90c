// The root sends each other rank a part, and those ranks swap their parts.
// Where that would not help, a part is the whole tensor; base/topology/relay.h
// decides.

#include "shardkit/base/status_macros.h"
#include "shardkit/base/topology/relay.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/ops/between_hosts.h"
#include "shardkit/collectives/ops/shared_steps.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/memory.h"

namespace shardkit {
namespace internal {
namespace {

class BroadcastOperation : public Operation {
 public:
  BroadcastOperation(const Communicator& group, const TensorView& tensor,
                     GroupRank root)
      : Operation("Broadcast"), group_(group), tensor_(tensor), root_(root) {}

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(group_.CheckRank("the root", root_));
    const bool is_root = group_.rank() == root_.value();
    SHARDKIT_RETURN_IF_ERROR(is_root ? CheckAccessible(tensor_)
                                     : CheckWritable(tensor_));
    if (const Hosts* hosts = group_.HostsThatMatterFor(tensor_.num_bytes())) {
      BroadcastBetweenHosts(group_, *hosts, tensor_, root_.value(), exchange);
      return absl::OkStatus();
    }
    const int size = group_.size();
    const Relay relay = Relay::ForCopy(tensor_.num_bytes(), size - 1, 1);
    const int first = root_.value() + 1;
    Stage& from_root = exchange.AddStage();
    if (is_root) {
      from_root.Keep(tensor_);
      for (int i = 0; i < size - 1; ++i) {
        from_root.Send((first + i) % size, ByteRange(tensor_, relay.PartOf(i)));
      }
      exchange.AddStage();
      return absl::OkStatus();
    }
    const int self = (group_.rank() - first + size) % size;
    from_root.Receive(root_.value(), ByteRange(tensor_, relay.PartOf(self)));
    ShareParts(exchange.AddStage(), relay, tensor_, self, first, size);
    return absl::OkStatus();
  }

  bool ListArguments(ArgumentList& list) const override {
    list.Add(tensor_);
    list.Add(root_.value());
    return true;
  }

  void Describe(Signature& signature) const override {
    signature.Add("the root", root_.value());
    DescribeType(signature, tensor_);
  }

 private:
  const Communicator& group_;
  const TensorView& tensor_;
  GroupRank root_;
};

}  // namespace
}  // namespace internal

absl::Status ProcessGroup::Broadcast(const TensorView& tensor,
                                     GroupRank root) const {
  return communicator_->Run(
      internal::BroadcastOperation(*communicator_, tensor, root));
}

PreparedCall ProcessGroup::PrepareBroadcast(const TensorView& tensor,
                                            GroupRank root) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::BroadcastOperation>, tensor,
                     root);
}

}  // namespace shardkit
