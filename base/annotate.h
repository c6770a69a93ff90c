#ifndef SHARDKIT_BASE_ANNOTATE_H_
#define SHARDKIT_BASE_ANNOTATE_H_

#include <initializer_list>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

absl::Status AnnotateWith(const absl::Status& status,
                          std::initializer_list<absl::string_view> context);

// Puts "<context>: " before the message of an error, keeping its code. If there
// is no memory for that, returns the error as it is.
template <typename... Context>
absl::Status Annotate(const absl::Status& status, const Context&... context) {
  if (status.ok()) return status;
  return AnnotateWith(status,
                      {static_cast<const absl::AlphaNum&>(context).Piece()...});
}

// An InvalidArgument error whose message joins `parts`.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_ANNOTATE_H_
