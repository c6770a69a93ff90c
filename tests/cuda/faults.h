#ifndef SHARDKIT_TESTS_CUDA_FAULTS_H_
#define SHARDKIT_TESTS_CUDA_FAULTS_H_

// What the tests on fake GPUs share.

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/sharding.h"

namespace shardkit {

// Makes each CUDA call of rank 1 fail in turn, until `call` needs no more.
void FailEachCall(const ProcessGroup& group, bool fatal,
                  absl::FunctionRef<void()> reset,
                  absl::FunctionRef<absl::Status()> call,
                  absl::FunctionRef<void()> check);

// Chunks of `dim` on ranks 0 and 1, both on that GPU.
ShardingSpec OnGpus(int dim, int device);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_CUDA_FAULTS_H_
