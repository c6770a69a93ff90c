#include "shardkit/base/interruption.h"

namespace shardkit::internal {
namespace {

thread_local const InterruptionScope* innermost_scope = nullptr;

}  // namespace

InterruptionScope::InterruptionScope(absl::FunctionRef<bool()> give_up)
    : give_up_(give_up), outer_(innermost_scope) {
  innermost_scope = this;
}

InterruptionScope::~InterruptionScope() { innermost_scope = outer_; }

bool InterruptionScope::CallerGivesUp() {
  return innermost_scope != nullptr && innermost_scope->give_up_();
}

}  // namespace shardkit::internal
