// The main() of test programs. With SHARDKIT_TEST_FILE in the environment, it
// runs only the cases that the source file of that name defines.

#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/flags/parse.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace {

// Narrows GoogleTest's filter. Returns whether `file` defines any case.
bool KeepOnlyCasesOf(const std::string& file) {
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  bool found = false;
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const testing::TestInfo& test = *suite.GetTestInfo(j);
      if (test.file() == file) {
        found = true;
      } else {
        filter.append(":").append(suite.name()).append(".").append(test.name());
      }
    }
  }
  GTEST_FLAG_SET(filter, filter);
  return found;
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  if (const char* file = std::getenv("SHARDKIT_TEST_FILE")) {
    if (!KeepOnlyCasesOf(file)) {
      std::fprintf(stderr, "%s defines no test case\n", file);
      return 1;
    }
  }
  return RUN_ALL_TESTS();
}
