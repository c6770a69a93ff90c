#ifndef SHARDKIT_COLLECTIVES_BOOTSTRAP_SETTINGS_H_
#define SHARDKIT_COLLECTIVES_BOOTSTRAP_SETTINGS_H_

#include "absl/status/status.h"
#include "shardkit/collectives/group_options.h"

namespace shardkit::internal {

// A program's options, with the environment's variables in place of those that
// they name.
struct Settings {
  static Settings From(const GroupOptions& given);

  GroupOptions options;
  // If either is invalid. Forming goes on, so that every rank hears of it.
  absl::Status problem;
  // False for a group that joins two jobs. Its failure is neither's, so it goes
  // into no record, and no launcher hears of it.
  bool is_one_job = true;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_BOOTSTRAP_SETTINGS_H_
