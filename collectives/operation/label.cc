#include "shardkit/collectives/operation/label.h"

#include <algorithm>

#include "shardkit/collectives/operation/signature.h"

namespace shardkit {

internal::Label internal::LabelOf(absl::string_view text) {
  Label label;
  if (text.empty()) return label;
  Signature signature;
  signature.Mix(text);
  label.hash = signature.digest()[0] | 1;
  char* next = label.text.data();
  if (text.size() >= label.text.size()) {
    next = std::fill_n(next, 3, '.');
    text.remove_prefix(text.size() + 4 - label.text.size());
  }
  std::copy(text.begin(), text.end(), next);
  return label;
}

CallLabel::CallLabel(absl::string_view text)
    : CallLabel(internal::LabelOf(text)) {}

}  // namespace shardkit
