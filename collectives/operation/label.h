#ifndef SHARDKIT_COLLECTIVES_OPERATION_LABEL_H_
#define SHARDKIT_COLLECTIVES_OPERATION_LABEL_H_

#include "absl/strings/string_view.h"
#include "shardkit/collectives/call_label.h"

namespace shardkit::internal {

Label LabelOf(absl::string_view text);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPERATION_LABEL_H_
