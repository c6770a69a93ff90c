// Fails each allocation in turn in every call that writes a checkpoint.

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"

// Nothing here cuts the power, and thousands of real syncs would take minutes.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wrap_fsync(int /*fd*/) { return 0; }

namespace shardkit {
namespace {

TensorDict Model(int64_t first) {
  return {{"regrouped, with a long name", Iota({16, 2}, first)},
          {"rows", Iota({3}, first)}};
}

MeshShardingSpec SpecOf(const std::string& name) {
  return OnMesh({2}, {name == "rows" ? MeshPlacement(Shard(0))
                                     : MeshPlacement(StridedShard(0, 8))});
}

// Every name in a directory, with the contents of its file.
std::set<std::string> Snapshot(const std::string& directory) {
  std::set<std::string> files;
  for (const std::string& name : NamesIn(directory)) {
    const bool is_file = std::filesystem::is_regular_file(directory + name);
    files.insert(name + ": " + (is_file ? Contents(directory + name) : ""));
  }
  return files;
}

class WriteOutOfMemory : public InScratch {
 protected:
  // Until `write` succeeds, it must report the lack of memory and leave the
  // directory exactly as it was.
  void FailEachAllocation(absl::FunctionRef<absl::Status()> write) const {
    const std::set<std::string> before = Snapshot(path_);
    absl::Status status;
    int64_t index = 0;
    for (; FailAllocation(index, [&] { status = write(); }); ++index) {
      ASSERT_TRUE(absl::IsResourceExhausted(status)) << index << ": " << status;
      ASSERT_TRUE(Snapshot(path_) == before) << index << ": " << status;
    }
    EXPECT_OK(status);
    EXPECT_GT(index, 10);
  }

  void FailEachAllocationOfSave(int victim,
                                const SaveOptions& options = {{{"step", "2"}}},
                                const TensorDict& stored = Model(100)) {
    OnRanks(3, [&](const ProcessGroup& group) {
      const auto spread = [&](int64_t first) {
        const auto rule = [](const std::string& name, const TensorType&) {
          return SpecOf(name);
        };
        return DistributeTensors(group, Model(first), rule).value();
      };
      const DTensorDict next = spread(100);
      ASSERT_OK(SaveCheckpoint(group, path_, spread(0)));
      const std::set<std::string> before = Snapshot(path_);
      const bool fails = group.rank().value() == victim;
      absl::Status status;
      for (int64_t index = 0;; ++index) {
        SCOPED_TRACE(absl::StrCat("allocation ", index));
        ASSERT_OK(group.Barrier());
        std::vector<int64_t> struck = {FailAllocation(fails ? index : -1, [&] {
          status = SaveCheckpoint(group, path_, next, options);
        })};
        ASSERT_OK(group.AllReduce(*TensorView::Of(struck))) << status;
        if (struck[0] == 0) {
          EXPECT_GT(index, 10);
          break;
        }
        ASSERT_TRUE(absl::IsResourceExhausted(status)) << status;
        ASSERT_TRUE(!fails || Snapshot(path_) == before) << status;
      }
      EXPECT_OK(status);
    });
    EXPECT_TRUE(Holds(path_, stored));
  }
};

TEST_F(WriteOutOfMemory, SaveOnTheFirstRank) { FailEachAllocationOfSave(0); }
TEST_F(WriteOutOfMemory, SaveOnAnotherWriter) { FailEachAllocationOfSave(1); }
TEST_F(WriteOutOfMemory, SaveOnARankWithNoData) { FailEachAllocationOfSave(2); }

TEST_F(WriteOutOfMemory, SaveBackwardsToHuggingFace) {
  SaveOptions options;
  options.format = SaveFormat::kHuggingFace;
  options.max_file_bytes = 1;
  options.mapping = *Mapping::Create(
      {Mapping::Rule({"a", "b"}, {"regrouped, with a long name"}).Concat(0)});
  const TensorDict stored = {{"a", Iota({6, 2}, 100)},
                             {"b", Iota({10, 2}, 112)},
                             {"rows", Iota({3}, 100)}};
  for (const auto& [name, tensor] : stored)
    options.originals[name] = {tensor.dtype(), tensor.shape()};
  for (const int victim : {0, 1})
    FailEachAllocationOfSave(victim, options, stored);
}

TEST_F(WriteOutOfMemory, WriteSafetensors) {
  std::filesystem::create_directory(path_);
  const std::string file = path_ + "model.safetensors";
  ASSERT_OK(WriteSafetensors(file, Model(0)));
  const TensorDict next = Model(100);
  FailEachAllocation([&] { return WriteSafetensors(file, next); });
  EXPECT_TRUE(Holds(file, next));
}

TEST_F(WriteOutOfMemory, ConvertToEachFormInTurn) {
  std::filesystem::create_directory(path_);
  const std::string input = scratch_ + "input.safetensors";
  int64_t first = 0;
  const auto convert = [&](const std::string& output,
                           const ConvertOptions& options) {
    ASSERT_OK(WriteSafetensors(input, Model(++first)));
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(input));
    FailEachAllocation(
        [&] { return ConvertCheckpoint(checkpoint, output, options); });
    EXPECT_TRUE(Holds(output, Model(first)));
  };
  ConvertOptions options;
  convert(path_ + "model.safetensors", options);
  options.replace = true;
  options.max_file_bytes = 1;
  convert(path_, options);
  options.ranks = 2;
  convert(path_, options);
  const MeshShardingSpec strided = SpecOf("regrouped");
  options.layout = [&](const std::string&, const TensorType& type) {
    return strided.BuildLayout(type.shape);
  };
  convert(path_, options);
}

}  // namespace
}  // namespace shardkit
