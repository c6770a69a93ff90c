#ifndef SHARDKIT_SHARD_PLAN_MOVE_H_
#define SHARDKIT_SHARD_PLAN_MOVE_H_

#include <string>

#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/dtype.h"

namespace shardkit {

// One tensor's change from a layout to another of the same shape. The two may
// be on the same ranks, overlapping ones or disjoint ones. A plain value, which
// holds no data.
//
// If `from` is Partial, what its ranks hold is reduced to the tensor's value.
// If `to` is Partial, its ranks get addends that reduce to that value: one gets
// the value and the rest get zero (one, for a product), or all get the value
// where that gives the same (avg, min, max, band and bor).
struct Move {
  std::string name;  // For messages. It may be empty.
  DType dtype;
  Layout from;
  Layout to;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_PLAN_MOVE_H_
