// What every Store promises, and what is particular to the file store.

#include "shardkit/collectives/rendezvous/store.h"

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/rendezvous/file_store.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using ::testing::AnyOfArray;
using ::testing::Each;
using ::testing::HasSubstr;

absl::Time InGoodTime() { return absl::Now() + absl::Seconds(20); }

std::string NewDirectory() {
  std::string path = ::testing::TempDir() + "/store-XXXXXX";
  EXPECT_NE(mkdtemp(path.data()), nullptr);
  return path;
}

class StoreTest : public ::testing::TestWithParam<std::string> {
 protected:
  // Every call gives a new handle on the same store.
  std::unique_ptr<Store> Open() {
    if (GetParam() == "File") return OpenFileStore(directory_).value();
    if (!server_) server_ = TcpStoreServer::Start("localhost", 0).value();
    return ConnectTcpStore("localhost", server_->port(), InGoodTime()).value();
  }

 private:
  std::string directory_ = NewDirectory();
  std::unique_ptr<TcpStoreServer> server_;
};

INSTANTIATE_TEST_SUITE_P(, StoreTest, ::testing::Values("File", "Tcp"),
                         [](const auto& test) { return test.param; });

TEST_P(StoreTest, OthersSeeTheLatestValue) {
  const auto writer = Open();
  const auto reader = Open();
  EXPECT_EQ(reader->Get("job/0", InGoodTime()).value(), std::nullopt);
  for (const std::string value : {"a long first value", "second", ""}) {
    ASSERT_OK(writer->Set("job/0", value, InGoodTime()));
    EXPECT_EQ(reader->Get("job/0", InGoodTime()).value(), value);
  }
}

TEST_P(StoreTest, ADeletedKeyIsAbsentAndCanBeClaimedAgain) {
  const auto store = Open();
  for (const std::string& key : {std::string("k"), std::string(1024, 'k')}) {
    EXPECT_OK(store->Delete(key, InGoodTime()));
    ASSERT_OK(store->Set(key, "first", InGoodTime()));
    ASSERT_OK(Open()->Delete(key, InGoodTime()));
    EXPECT_EQ(store->Get(key, InGoodTime()).value(), std::nullopt);
    EXPECT_EQ(store->SetIfAbsent(key, "second", InGoodTime()).value(),
              "second");
  }
  EXPECT_THAT(store->Delete(std::string(1025, 'k'), InGoodTime()),
              IsInvalid("1025 bytes"));
}

TEST_P(StoreTest, AwkwardKeysStayDistinct) {
  std::vector<std::string> keys = {"",   ".",  "..",   "../up",
                                   "/",  "a",  "a/b",  "a%2fb",
                                   "a/", "/a", "a//b", std::string("a\0b", 3)};
  for (const size_t size : {195, 196, 197, 255, 256, 396, 397, 1024}) {
    keys.emplace_back(size, 'k');
    keys.emplace_back(size, '\xff');
  }
  const auto store = Open();
  for (size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(store->Get(keys[i], InGoodTime()).value(), std::nullopt) << i;
    ASSERT_OK(store->Set(keys[i], absl::StrCat(i), InGoodTime()));
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(store->Get(keys[i], InGoodTime()).value(), absl::StrCat(i));
  }
}

TEST_P(StoreTest, HoldsTheLargestBinaryValue) {
  std::string value(8 << 20, '\0');
  for (size_t i = 0; i < value.size(); ++i)
    value[i] = static_cast<char>(i % 251);
  const auto store = Open();
  ASSERT_OK(store->Set("set", value, InGoodTime()));
  EXPECT_TRUE(store->Get("set", InGoodTime()).value() == value);
  EXPECT_TRUE(store->SetIfAbsent("claimed", value, InGoodTime()).value() ==
              value);
}

TEST_P(StoreTest, RefusesBadArgumentsAndStaysUsable) {
  const auto store = Open();
  const std::string long_key(1025, 'k');
  const std::string long_value((8 << 20) + 1, 'v');
  EXPECT_THAT(store->Set(long_key, "v", InGoodTime()), IsInvalid("1025 bytes"));
  EXPECT_THAT(store->Get(long_key, InGoodTime()), IsInvalid("limit is 1024"));
  EXPECT_THAT(store->Set("k", long_value, InGoodTime()), IsInvalid("8388609"));
  EXPECT_THAT(store->SetIfAbsent("k", long_value, InGoodTime()),
              IsInvalid("'k'"));
  EXPECT_THAT(store->SetIfAbsent("k", "", InGoodTime()),
              IsInvalid("non-empty"));
  EXPECT_EQ(store->SetIfAbsent("k", "v", absl::InfiniteFuture()).value(), "v");
}

TEST_P(StoreTest, RacingClaimsAgreeOnOneWinner) {
  constexpr int kKeys = 50;
  const std::vector<std::string> names = {"a", "b", "c", "d"};
  std::vector<std::vector<std::string>> winners(
      kKeys, std::vector<std::string>(names.size()));
  std::vector<std::thread> threads;
  threads.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    threads.emplace_back([&, i, store = Open()] {
      for (int key = 0; key < kKeys; ++key) {
        winners[key][i] =
            store->SetIfAbsent(absl::StrCat(key), names[i], InGoodTime())
                .value();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::vector<std::string>& seen : winners) {
    EXPECT_THAT(seen[0], AnyOfArray(names));
    EXPECT_THAT(seen, Each(seen[0]));
  }
}

TEST_P(StoreTest, ReadersNeverSeePartOfAValue) {
  const std::string values[] = {std::string(300000, 'a'),
                                std::string(200000, 'b')};
  const auto reader = Open();
  ASSERT_OK(reader->Set("k", values[0], InGoodTime()));
  std::atomic<bool> done = false;
  std::thread writer([&, store = Open()] {
    for (int i = 0; i < 100; ++i) {
      EXPECT_OK(store->Set("k", values[i % 2], InGoodTime()));
    }
    done = true;
  });
  while (!done) {
    const std::optional<std::string> seen =
        reader->Get("k", InGoodTime()).value();
    EXPECT_TRUE(seen == values[0] || seen == values[1]);
  }
  writer.join();
}

TEST_P(StoreTest, HasALocalAddressOnlyOnANetwork) {
  EXPECT_EQ(Open()->LocalAddress(), GetParam() == "Tcp" ? "127.0.0.1" : "");
}

TEST(FileStoreTest, CreatesItsDirectoryAndLeavesOneFilePerKey) {
  const std::string directory = NewDirectory() + "/a//b/";
  ASSERT_OK_AND_ASSIGN(const auto store, OpenFileStore(directory));
  ASSERT_OK(store->Set("../x", "1", InGoodTime()));
  ASSERT_OK(store->SetIfAbsent("y", "2", InGoodTime()));
  EXPECT_EQ(store->SetIfAbsent("y", "3", InGoodTime()).value(), "2");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory), {}),
            2);
}

TEST(FileStoreTest, ErrorsNameTheDirectory) {
  EXPECT_THAT(OpenFileStore(""), IsInvalid("needs a directory"));

  const std::string directory = NewDirectory();
  const std::string file = directory + "/file";
  std::ofstream(file) << "text";
  EXPECT_THAT(OpenFileStore(file),
              StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr(file)));

  ASSERT_OK_AND_ASSIGN(const auto store, OpenFileStore(directory));
  std::filesystem::remove_all(directory);
  EXPECT_THAT(store->Set("k", "v", InGoodTime()),
              StatusIs(absl::StatusCode::kNotFound, HasSubstr(directory)));
}

}  // namespace
}  // namespace shardkit
