#ifndef SHARDKIT_COLLECTIVES_CALL_LABEL_H_
#define SHARDKIT_COLLECTIVES_CALL_LABEL_H_

#include <array>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace shardkit {
namespace internal {

struct Label {
  // This thread's.
  static Label& Current() {
    thread_local Label current;
    return current;
  }

  uint64_t hash = 0;               // Of all the text, or 0 if there is none.
  std::array<char, 56> text = {};  // Its end, and a null.
};

}  // namespace internal

// Says what the calls that this thread makes or prepares are about, while it
// lives. Ranks whose labels differ get InvalidArgument, and nothing is written.
// That catches what shapes cannot, such as two like tensors in opposite order:
//
//   const CallLabel label(name);
//   SHARDKIT_RETURN_IF_ERROR(group.AllReduce(gradients.at(name)));
//
// A prepared call keeps the label that it was prepared under. Notices, records
// and traces show a label's last 52 bytes or so. Calls on named tensors need
// none: their names are compared anyway, and shown.
//
// It must be a local variable, and the innermost one counts. "" means no label.
class CallLabel {
 public:
  explicit CallLabel(absl::string_view text);
  ~CallLabel() { internal::Label::Current() = outer_; }
  CallLabel(const CallLabel&) = delete;
  CallLabel& operator=(const CallLabel&) = delete;

  // For Shardkit's own use.
  explicit CallLabel(const internal::Label& label) {
    internal::Label::Current() = label;
  }

 private:
  const internal::Label outer_ = internal::Label::Current();
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_CALL_LABEL_H_
