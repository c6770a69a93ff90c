#ifndef SHARDKIT_TESTS_SYNC_SIDES_H_
#define SHARDKIT_TESTS_SYNC_SIDES_H_

// A trainer and an engine whose weights follow from the version.

#include <cstdint>
#include <string>

#include "gtest/gtest.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/mapping.h"

namespace shardkit {

// An address at which nothing listens, for a process that calls EnterFirstHost.
std::string FreeAddress();

// The version at which each of the trainer's tensors, "q", "k" and "norm", last
// changed.
struct Ages {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Ages(int64_t all) : q(all), k(all), norm(all) {}
  Ages(int64_t q, int64_t k, int64_t norm) : q(q), k(k), norm(norm) {}

  int64_t q, k, norm;
};

// In F32, by rows. "q" has so many.
DTensorDict TrainerTensors(const ProcessGroup& group, int64_t rows = 37,
                           Device device = {});
void Train(const DTensorDict& tensors, const Ages& ages);

// In BF16: "qk" fused, transposed and by columns, and "norm" replicated.
Mapping EngineMapping();
DTensorDict EngineTensors(const ProcessGroup& group, int64_t rows = 37,
                          Device device = {});
::testing::AssertionResult Holds(const DTensorDict& tensors, const Ages& ages);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SYNC_SIDES_H_
