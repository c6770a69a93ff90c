#include "shardkit/base/catch_exceptions.h"

#include <exception>
#include <new>
#include <string>

namespace shardkit::internal {

absl::Status OutOfMemory() {
  static const auto* const error =
      new absl::Status(absl::ResourceExhaustedError("out of memory"));
  return *error;
}

namespace {

[[maybe_unused]] const bool kMadeAtStartUp = OutOfMemory().ok();

}  // namespace

absl::Status CurrentExceptionAsStatus() {
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      return OutOfMemory();
    } catch (const std::exception& error) {
      return absl::UnknownError(std::string("exception: ") + error.what());
    } catch (...) {
      return absl::UnknownError("an exception of unknown type");
    }
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

}  // namespace shardkit::internal
