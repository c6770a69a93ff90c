#include <atomic>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "shardkit/tests/support/sanitizers.h"

namespace shardkit {
namespace {

constexpr char kMessage[] = "a message that is too long to lie in a string";

// Reads the message on one thread, and then frees it on another. Nothing orders
// the two but the count of copies.
std::string ReadAndThenFree(bool reader_has_a_copy) {
  absl::Status status = absl::UnavailableError(kMessage);
  const absl::string_view message = status.message();
  absl::Status copy = reader_has_a_copy ? status : absl::OkStatus();
  std::string read;
  std::atomic<bool> done{false};
  std::thread reader([&] {
    read = std::string(message);
    copy = absl::OkStatus();
    done.store(true, std::memory_order_relaxed);
  });
  while (!done.load(std::memory_order_relaxed)) std::this_thread::yield();
  status = absl::OkStatus();
  reader.join();
  return read;
}

TEST(StatusUnderTsan, CopiesOnTwoThreadsDoNotRace) {
  EXPECT_EQ(ReadAndThenFree(/*reader_has_a_copy=*/true), kMessage);
}

TEST(StatusUnderTsanDeathTest, ABorrowedMessageStillDoes) {
  if (!kThreadSanitizer) GTEST_SKIP() << "only ThreadSanitizer finds races";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(ReadAndThenFree(/*reader_has_a_copy=*/false), "data race");
}

}  // namespace
}  // namespace shardkit
