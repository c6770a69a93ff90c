#ifndef SHARDKIT_COLLECTIVES_RECORD_RECORDER_H_
#define SHARDKIT_COLLECTIVES_RECORD_RECORDER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "shardkit/collectives/record/record_directory.h"

namespace shardkit::internal {

// Writes the last calls of all this process's groups to one file: after a
// failure, and on request. While there is a group, a thread watches for both,
// so that a rank which is asleep or computing answers too. Thread-safe.
class Recorder {
 public:
  class Source {
   public:
    // Is true once. Allocates nothing.
    virtual bool HasJustEnded() = 0;
    virtual std::string ToJson() const = 0;

   protected:
    ~Source() = default;
  };

  static Recorder& Get();

  // Only Add can throw.
  void Add(Source* source);
  void Remove(Source* source);

  // A call has failed. The record is written now, unless failures are frequent
  // and leave the group working. Then it follows within a second.
  void NoteFailure();

  // Has this process, and all that share its directory, write their records
  // soon. Returns false if there are none. Never waits.
  bool AskEveryone();

 private:
  // These need `mutex_`.
  void WriteIfDue();
  void Write();

  void Watch();

  std::mutex turn_;  // Held for all of an Add or a Remove.
  std::thread thread_;

  std::atomic<bool> is_watching_{false};
  std::atomic<bool> is_to_ask_{false};

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::vector<Source*> sources_;
  RecordDirectory directory_{""};
  int64_t request_ = 0;
  bool is_stale_ = false;
  bool has_warned_ = false;
  absl::Time written_ = absl::InfinitePast();
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RECORD_RECORDER_H_
