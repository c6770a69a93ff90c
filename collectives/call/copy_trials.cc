#include "shardkit/collectives/call/copy_trials.h"

#include <algorithm>

#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/environment.h"

namespace shardkit::internal {
namespace {

constexpr int kRunsEachWay = 3;

// The trial is held again once the caches are warm, and then so seldom that the
// slower way stays out of the 99th percentile.
constexpr int64_t kSecondTrialRun = 32;
constexpr int64_t kRunsBetweenTrials = 512;

absl::string_view SingleCopySetting() {
  return EnvironmentVariable("SHARDKIT_SINGLE_COPY", "auto");
}

}  // namespace

absl::Status CopyTrials::CheckSetting() {
  const absl::string_view value = SingleCopySetting();
  if (value == "auto" || value == "always" || value == "never") {
    return absl::OkStatus();
  }
  return Invalid("SHARDKIT_SINGLE_COPY is '", value,
                 "'; expected auto, always or never");
}

CopyTrials::CopyTrials()
    : always_(SingleCopySetting() == "always"),
      never_(SingleCopySetting() == "never") {}

CopyTrials::Trial& CopyTrials::TrialOf(uint64_t key) {
  Trial* found = trials_.data();
  for (Trial& trial : trials_) {
    if (trial.key == key) return trial;
    if (trial.last_use < found->last_use) found = &trial;
  }
  *found = {};
  found->key = key;
  return *found;
}

// A rank goes on voting for the single copy until it has timed it, so the ranks
// need not be in step.
bool CopyTrials::AcceptsSingleCopy(uint64_t key) {
  if (always_ || never_) return always_;
  const Trial& trial = TrialOf(key);
  return trial.ring.runs >= kRunsEachWay &&
         (trial.single_copy.runs < kRunsEachWay ||
          trial.single_copy.best < trial.ring.best);
}

void CopyTrials::Record(uint64_t key, bool single_copy,
                        std::chrono::nanoseconds time) {
  Trial& trial = TrialOf(key);
  trial.last_use = ++uses_;
  Way& way = single_copy ? trial.single_copy : trial.ring;
  // The way that is in use would otherwise win by its many tries alone.
  if (way.runs < kRunsEachWay) way = {way.runs + 1, std::min(way.best, time)};
  ++trial.runs;
  if (trial.runs == kSecondTrialRun || trial.runs % kRunsBetweenTrials == 0) {
    trial.ring = trial.single_copy = {};
  }
}

}  // namespace shardkit::internal
