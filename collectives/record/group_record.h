#ifndef SHARDKIT_COLLECTIVES_RECORD_GROUP_RECORD_H_
#define SHARDKIT_COLLECTIVES_RECORD_GROUP_RECORD_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/record/call_log.h"
#include "shardkit/collectives/record/recorder.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// What one rank can tell people about a group: its name and its last calls, for
// notices, traces and the record. Thread-safe.
class GroupRecord final : private Recorder::Source {
 public:
  // The arguments, which must outlive this, are those of CallContext.
  GroupRecord(const Transport& transport, uint64_t id,
              const std::vector<int>& members, int rank,
              const GroupOptions& options, std::string name);
  ~GroupRecord();

  std::string name() const;
  void SetName(std::string name);

  // What notices call each global rank, for a group that is part of a larger
  // job.
  void ShowRanksAs(std::vector<int> ranks);

  // For one more line. It lives as long as this.
  CallLog& AddLog();

  // Whether the group has ended. Later calls would only hide why.
  bool is_closed() const { return closed_.load(std::memory_order_relaxed); }

  // These concern a log's latest call, and throw nothing.
  void NoteFailure() const;
  void GiveNotice(const CallLog& log, absl::Duration waited,
                  absl::Span<const int> missing) const;
  void BeginSpan(const CallLog& log, TraceSpan& span) const;
  static void EndSpan(const CallLog& log, TraceSpan& span);

 private:
  int Shown(int rank) const;
  bool HasJustEnded() override;
  std::string ToJson() const override;

  const Transport& transport_;
  const uint64_t id_;
  const std::vector<int>& members_;
  const int rank_;
  const GroupOptions& options_;
  const bool is_recorded_;
  std::atomic<bool> closed_{false};

  mutable std::mutex mutex_;
  std::string name_;
  std::vector<int> shown_ranks_;
  std::list<CallLog> logs_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RECORD_GROUP_RECORD_H_
