#include "shardkit/base/annotate.h"

#include <new>
#include <string>

namespace shardkit::internal {

absl::Status AnnotateWith(const absl::Status& status,
                          std::initializer_list<absl::string_view> context) {
  try {
    std::string message;
    for (const absl::string_view part : context)
      absl::StrAppend(&message, part);
    absl::StrAppend(&message, ": ", status.message());
    return absl::Status(status.code(), message);
  } catch (const std::bad_alloc&) {
    return status;
  }
}

}  // namespace shardkit::internal
