#include <cstdint>
#include <string>

#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/tests/shard/checkpoint/formats/made_files.h"
#include "shardkit/tests/support/allocations.h"

namespace shardkit {
namespace {

TEST(TorchFiles, SurviveTheFailureOfAnyAllocation) {
  for (const char* sample :
       {"pt_legacy", "pt_training", "dcp_per_rank_metadata", "hf_bin"}) {
    const std::string path = Sample(sample);
    absl::Status status;
    const auto read = [&] { status = ReadWhole(path).status(); };
    int64_t index = 0;
    for (; FailAllocation(index, read); ++index) {
      // A stable sort does without the memory that it asks for.
      ASSERT_TRUE(status.ok() || absl::IsResourceExhausted(status))
          << sample << " " << index << ": " << status;
    }
    EXPECT_OK(status);
    EXPECT_GT(index, 50);
  }
}

}  // namespace
}  // namespace shardkit
