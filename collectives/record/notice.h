#ifndef SHARDKIT_COLLECTIVES_RECORD_NOTICE_H_
#define SHARDKIT_COLLECTIVES_RECORD_NOTICE_H_

#include <cstdio>
#include <string>

#include "shardkit/collectives/group_options.h"

namespace shardkit::internal {

inline void SendNotice(const GroupOptions& options, const std::string& text) {
  if (options.on_notice) return options.on_notice(text);
  std::fputs(("shardkit: " + text + "\n").c_str(), stderr);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RECORD_NOTICE_H_
