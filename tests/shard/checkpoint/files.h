#ifndef SHARDKIT_TESTS_SHARD_CHECKPOINT_FILES_H_
#define SHARDKIT_TESTS_SHARD_CHECKPOINT_FILES_H_

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {

inline std::string Fixture(const std::string& name) {
  return "tests/shard/checkpoint/testdata/" + name;
}

inline std::string RankFile(int rank) {
  return "shard-0000" + std::to_string(rank + 1) +
         "-model-00001-of-00001.safetensors";
}

inline std::string Contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void Put(const std::string& path, const std::string& bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

// What this process has read so far, or -1 if the kernel does not count.
inline int64_t BytesRead() {
  std::string label;
  int64_t bytes = -1;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

inline std::set<std::string> NamesIn(const std::string& directory) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    names.insert(entry.path().filename());
  }
  return names;
}

inline absl::StatusOr<TensorDict> ReadWhole(const std::string& path) {
  SHARDKIT_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                            Checkpoint::Open(path));
  return checkpoint.ReadAll();
}

inline ::testing::AssertionResult Holds(const std::string& path,
                                        const TensorDict& expected) {
  const absl::StatusOr<TensorDict> actual = ReadWhole(path);
  if (!actual.ok()) return ::testing::AssertionFailure() << actual.status();
  if (actual->size() != expected.size()) {
    return ::testing::AssertionFailure() << actual->size() << " tensors";
  }
  for (const auto& [name, tensor] : expected) {
    if (actual->count(name) == 0 || !SameBits(actual->at(name), tensor)) {
      return ::testing::AssertionFailure() << name << " differs";
    }
  }
  return ::testing::AssertionSuccess();
}

// Matches an error whose message has all of `parts`.
template <typename... Parts>
auto Fails(absl::StatusCode code, const Parts&... parts) {
  return StatusIs(code, ::testing::AllOfArray({::testing::Matcher<std::string>(
                            ::testing::HasSubstr(std::string(parts)))...}));
}

// Gives each test an empty directory, and a path in it that does not exist.
class InScratch : public ::testing::Test {
 protected:
  void SetUp() override {
    scratch_ = ::testing::TempDir() + "/XXXXXX";
    ASSERT_NE(mkdtemp(scratch_.data()), nullptr);
    scratch_ += "/";
    path_ = scratch_ + "checkpoint/";
  }
  void TearDown() override { std::filesystem::remove_all(scratch_); }

  // Makes the path a writable copy of a fixture.
  void CopyFixture(const std::string& name) const {
    std::filesystem::remove_all(path_);
    std::filesystem::create_directory(path_);
    for (const std::string& file : NamesIn(Fixture(name))) {
      Put(path_ + file, Contents(Fixture(name + "/").append(file)));
    }
  }

  std::string scratch_;
  std::string path_;
};

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SHARD_CHECKPOINT_FILES_H_
