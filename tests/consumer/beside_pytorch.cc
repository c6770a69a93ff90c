// The half of beside_pytorch.py that uses the installed library.

#include <iostream>
#include <vector>

#include "shardkit/collectives/process_group.h"

// Forms a group on the first call, and keeps it. Returns -1 after an error.
extern "C" int SumOverRanks(int number) {
  static const auto group = shardkit::ProcessGroup::FromEnvironment();
  std::vector<int> numbers(100'000, number);
  const absl::Status status =
      group.ok() ? group->AllReduce(*shardkit::TensorView::Of(numbers))
                 : group.status();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? numbers.back() : -1;
}
