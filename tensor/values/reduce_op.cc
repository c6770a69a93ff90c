#include "shardkit/tensor/reduce_op.h"

#include <ostream>

namespace shardkit {

absl::string_view ReduceOpName(ReduceOp op) {
  switch (op) {
    case ReduceOp::kSum:
      return "sum";
    case ReduceOp::kAvg:
      return "avg";
    case ReduceOp::kProduct:
      return "product";
    case ReduceOp::kMin:
      return "min";
    case ReduceOp::kMax:
      return "max";
    case ReduceOp::kBitAnd:
      return "band";
    case ReduceOp::kBitOr:
      return "bor";
    case ReduceOp::kBitXor:
      return "bxor";
  }
  return "unknown";
}

std::ostream& operator<<(std::ostream& out, ReduceOp op) {
  return out << ReduceOpName(op);
}

}  // namespace shardkit
