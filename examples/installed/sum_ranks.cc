#include "sum_ranks.h"

#include <iostream>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/tensor.h"

namespace sk = shardkit;

namespace {

absl::Status PrintSum(const sk::ProcessGroup& group) {
  std::vector<int> number = {group.rank().value() + 1};
  SHARDKIT_ASSIGN_OR_RETURN(const auto view, sk::TensorView::Of(number));
  SHARDKIT_RETURN_IF_ERROR(group.AllReduce(view));
  std::cout << absl::StrCat("rank ", group.rank().value(), " has the sum ",
                            number[0], "\n");
  return absl::OkStatus();
}

}  // namespace

int SumRanks(int ranks) {
  const absl::Status status = sk::RunLocalRanks(ranks, PrintSum);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
