#ifndef SHARDKIT_BASE_TRACE_TRACE_H_
#define SHARDKIT_BASE_TRACE_TRACE_H_

// With SHARDKIT_TRACE=DIR, each process writes its spans to a file there, in
// the JSON that Perfetto opens. Each start and end is one write, after which
// the file is complete, so a process that is killed leaves what it was doing.

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

// Reads the variable again, and names this process's trace after `rank` unless
// it has such a name. Returns InvalidArgument if the trace cannot be written.
absl::Status TraceAsRank(int rank);

// A span of this thread's time. Throws nothing, and leaves errno alone.
class TraceSpan {
 public:
  static bool is_on() { return is_on_.load(std::memory_order_relaxed); }

  explicit TraceSpan(absl::string_view name, int64_t bytes = -1) {
    if (is_on()) Begin(name, bytes);
  }
  ~TraceSpan() {
    if (begun_) End({});
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;

  // These two are for a caller that has checked is_on. `arguments` are the
  // members of a JSON object.
  TraceSpan() = default;
  void BeginWith(absl::string_view name, absl::string_view arguments);

  bool begun() const { return begun_; }
  void End(absl::string_view arguments);

 private:
  friend absl::Status TraceAsRank(int rank);

  void Begin(absl::string_view name, int64_t bytes);

  static std::atomic<bool> is_on_;
  bool begun_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_TRACE_TRACE_H_
