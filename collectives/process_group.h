#ifndef SHARDKIT_COLLECTIVES_PROCESS_GROUP_H_
#define SHARDKIT_COLLECTIVES_PROCESS_GROUP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/prepared_call.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/tensor/reduce_op.h"
#include "shardkit/tensor/tensor.h"
#include "shardkit/tensor/view_list.h"

namespace shardkit {
namespace internal {
class Communicator;
}  // namespace internal

// What this rank has done in one group. A subgroup counts for itself. With
// SHARDKIT_LOG=1 in the environment when a group forms, each call also writes a
// line with its share to standard error.
struct GroupCounters {
  // A function makes one call if every rank fills its own memory. It makes more
  // if some rank has to learn shapes before it can allocate.
  int64_t calls = 0;
  int64_t failed_calls = 0;
  // Payload of the calls that succeeded, without copies within this rank.
  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
  // Spent in calls, which includes waiting for other ranks.
  absl::Duration time;
};

// How this rank reaches the other members of a group.
struct GroupTransports {
  int shared_memory_peers = 0;
  int tcp_peers = 0;
  // Why TCP is used within this host, or device data passes through its memory,
  // if either is so.
  std::string note;
};

// Processes that move tensors between them. A copy refers to the same group.
// The connections close when the last copy and the last subgroup are gone; no
// barrier is needed first. A forked child cannot use them, and does not hold
// them open.
//
// Calls block until they are complete, and keep no argument afterwards. A
// collective one must be made by every member, in the same order. A group runs
// one blocking call at a time, and a second returns FailedPrecondition;
// different groups may run on different threads. To overlap a call with other
// work, prepare and start it: see prepared_call.h.
//
// Tensors may be empty, have any strides and lie on the cpu or a CUDA device,
// in any mixture. Every dtype arrives bit for bit. An output must not share
// memory with an input, except that a rank's own piece may be exactly the same
// view on both sides.
//
// Errors, here and in every function that takes a group:
//
//   InvalidArgument     Some rank has a bad argument, or two ranks disagree.
//   ResourceExhausted   Some rank is out of memory.
// These reach every rank, nothing has been written, and the group still works.
// So it is with the errors of tensor/cuda/cuda.h, except that outputs are
// unspecified after Internal.
//
//   Unavailable         A rank has died or left.
//   DeadlineExceeded    A timeout of GroupOptions has passed.
//   Aborted             A rank has called Abort, a Send or Receive has met a
//                       collective call, or a rank could not go on in the
//                       middle of a call, as when Gloo runs out of memory.
// These end the group, its parent and its subgroups on every rank. Outputs are
// unspecified, but nothing is written after the call returns. Ranks may differ
// on whether the last call succeeded. The process can form a new group.
class ProcessGroup {
 public:
  // Forms a group of the `size` processes that call this with the same store,
  // each with its own rank. The store is not needed afterwards and can be used
  // again, even if a run that crashed has left keys in it.
  static absl::StatusOr<ProcessGroup> Create(Store& store, GlobalRank rank,
                                             int size,
                                             const GroupOptions& options = {});

  // Joins the job that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe,
  // or another launcher's variables (see job_environment.h). Rank 0 serves the
  // store unless the launcher does. Returns FailedPrecondition if none is set.
  static absl::StatusOr<ProcessGroup> FromEnvironment(
      const GroupOptions& options = {});

  int size() const;
  GroupRank rank() const;
  GlobalRank global_rank() const;

  // The members, indexed by group rank.
  const std::vector<GlobalRank>& ranks() const;

  // Each returns InvalidArgument for a rank that is not a member.
  absl::StatusOr<GlobalRank> ToGlobalRank(GroupRank rank) const;
  absl::StatusOr<GroupRank> ToGroupRank(GlobalRank rank) const;

  // Collective over this whole group, with the same `ranks` everywhere. Those
  // ranks get a group that numbers them in the order given; the rest get none.
  absl::StatusOr<std::optional<ProcessGroup>> Subgroup(
      absl::Span<const GlobalRank> ranks) const;

  // What notices, records, traces and logs call the group on this rank. At
  // first it is GroupOptions::name, a mesh's dimension, or the parent's with a
  // number, as in "world/2". Any thread may call these.
  std::string name() const;
  void SetName(std::string name) const;

  // Ends the group on every rank, so that blocked and later calls return
  // Aborted. Any thread may call this, but not a signal handler.
  void Abort(absl::string_view reason = "") const;

  // The error that has ended the group, or OK.
  absl::Status status() const;

  // Any thread may call this.
  GroupCounters counters() const;
  GroupTransports transports() const;

  // Collective calls. Pieces may differ in shape and dtype. The plain forms
  // allocate each result on the device of the input that it corresponds to, or
  // on `device`. The "Into" forms fill the caller's memory, which must be of
  // the right shape and dtype. Lists have one entry for each group rank.

  absl::Status Barrier() const;

  // Overwrites `tensor` with the root's.
  absl::Status Broadcast(const TensorView& tensor, GroupRank root) const;

  // Each rank gets one of the root's pieces. The others pass none.
  absl::StatusOr<Tensor> Scatter(const ConstTensorViews& pieces, GroupRank root,
                                 Device device = {}) const;
  absl::Status ScatterInto(const ConstTensorViews& pieces,
                           const TensorView& out, GroupRank root) const;

  // The root gets every rank's piece. The others get, or pass, an empty list.
  absl::StatusOr<std::vector<Tensor>> Gather(const ConstTensorView& piece,
                                             GroupRank root) const;
  absl::Status GatherInto(const ConstTensorView& piece, const TensorViews& out,
                          GroupRank root) const;

  // Every rank gets every rank's piece. All must use the same form.
  absl::StatusOr<std::vector<Tensor>> AllGather(
      const ConstTensorView& piece) const;
  absl::Status AllGatherInto(const ConstTensorView& piece,
                             const TensorViews& out) const;

  // Result j on rank i is piece i of rank j.
  absl::StatusOr<std::vector<Tensor>> AllToAll(
      const ConstTensorViews& pieces) const;
  absl::Status AllToAllInto(const ConstTensorViews& pieces,
                            const TensorViews& out) const;

  // An all-to-all whose sizes only the senders know, as when tokens are routed
  // to experts. `counts` and `out_counts` are I64 vectors with an entry for
  // each rank. The first counts[0] rows of `rows` (indices of its first
  // dimension) go to rank 0, the next counts[1] to rank 1, and so on. The rows
  // that arrive fill `out` from its start in the order of their senders, and
  // out_counts[i] gets how many came from rank i. Rows to spare in either
  // tensor are left alone. A row has the same dtype and shape on all ranks. Too
  // few rows in some `out` is InvalidArgument. A prepared call reads `counts`
  // in every run.
  absl::Status AllToAllRowsInto(const ConstTensorView& rows,
                                const ConstTensorView& counts,
                                const TensorView& out,
                                const TensorView& out_counts) const;

  // Reductions combine the ranks in order, so the result has the same bits on
  // every rank and in every run. F16 and BF16 accumulate in F32. If all ranks
  // pass an F32 output for them, it gets that sum without rounding.

  // Rank i gets the reduction of every rank's piece i. All are of one dtype.
  absl::StatusOr<Tensor> ReduceScatter(const ConstTensorViews& pieces,
                                       ReduceOp op = ReduceOp::kSum) const;
  absl::Status ReduceScatterInto(const ConstTensorViews& pieces,
                                 const TensorView& out,
                                 ReduceOp op = ReduceOp::kSum) const;

  // Overwrites `tensor` with the reduction of every rank's.
  absl::Status AllReduce(const TensorView& tensor,
                         ReduceOp op = ReduceOp::kSum) const;

  // The same, but leaves `tensor` alone unless `out` is that very view.
  absl::Status AllReduceInto(const ConstTensorView& tensor,
                             const TensorView& out,
                             ReduceOp op = ReduceOp::kSum) const;

  // Each of these is one call that does, for every entry i of its lists, what
  // the call without "Many" does with those entries. They may differ in shape
  // and dtype. So out[i][r] gets rank r's pieces[i] in an all-gather, and
  // pieces[i][r] is meant for rank r's out[i] in a reduce-scatter.
  absl::Status AllReduceMany(const TensorViews& tensors,
                             ReduceOp op = ReduceOp::kSum) const;
  absl::Status AllReduceManyInto(const ConstTensorViews& tensors,
                                 const TensorViews& out,
                                 ReduceOp op = ReduceOp::kSum) const;
  absl::Status AllGatherManyInto(const ConstTensorViews& pieces,
                                 const std::vector<TensorViews>& out) const;
  absl::Status ReduceScatterManyInto(
      const std::vector<ConstTensorViews>& pieces, const TensorViews& out,
      ReduceOp op = ReduceOp::kSum) const;

  // Calls between two ranks, whose errors reach those two. Send blocks until
  // the peer receives, so two ranks that both send first get an error, and a
  // ring in which all do gets the arrival timeout: start them instead.
  absl::Status Send(const ConstTensorView& tensor, GroupRank to) const;
  absl::StatusOr<Tensor> Receive(GroupRank from, Device device = {}) const;
  absl::Status ReceiveInto(const TensorView& out, GroupRank from) const;

  // Each call that fills the caller's memory has a twin that does its checking
  // and binding once, for many runs; see prepared_call.h. These are local.
  PreparedCall PrepareBarrier() const;
  PreparedCall PrepareBroadcast(const TensorView& tensor, GroupRank root) const;
  PreparedCall PrepareScatter(const ConstTensorViews& pieces,
                              const TensorView& out, GroupRank root) const;
  PreparedCall PrepareGather(const ConstTensorView& piece,
                             const TensorViews& out, GroupRank root) const;
  PreparedCall PrepareAllGather(const ConstTensorView& piece,
                                const TensorViews& out) const;
  PreparedCall PrepareAllToAll(const ConstTensorViews& pieces,
                               const TensorViews& out) const;
  PreparedCall PrepareAllToAllRows(const ConstTensorView& rows,
                                   const ConstTensorView& counts,
                                   const TensorView& out,
                                   const TensorView& out_counts) const;
  PreparedCall PrepareReduceScatter(const ConstTensorViews& pieces,
                                    const TensorView& out,
                                    ReduceOp op = ReduceOp::kSum) const;
  PreparedCall PrepareAllReduce(const TensorView& tensor,
                                ReduceOp op = ReduceOp::kSum) const;
  PreparedCall PrepareAllReduce(const ConstTensorView& tensor,
                                const TensorView& out,
                                ReduceOp op = ReduceOp::kSum) const;
  PreparedCall PrepareAllReduceMany(const TensorViews& tensors,
                                    ReduceOp op = ReduceOp::kSum) const;
  PreparedCall PrepareAllReduceMany(const ConstTensorViews& tensors,
                                    const TensorViews& out,
                                    ReduceOp op = ReduceOp::kSum) const;
  PreparedCall PrepareAllGatherMany(const ConstTensorViews& pieces,
                                    const std::vector<TensorViews>& out) const;
  PreparedCall PrepareReduceScatterMany(
      const std::vector<ConstTensorViews>& pieces, const TensorViews& out,
      ReduceOp op = ReduceOp::kSum) const;
  PreparedCall PrepareSend(const ConstTensorView& tensor, GroupRank to) const;
  PreparedCall PrepareReceive(const TensorView& out, GroupRank from) const;

  // For Shardkit's own use.
  explicit ProcessGroup(std::shared_ptr<internal::Communicator> communicator)
      : communicator_(std::move(communicator)) {}
  internal::Communicator& communicator() const { return *communicator_; }

 private:
  std::shared_ptr<internal::Communicator> communicator_;
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_PROCESS_GROUP_H_
