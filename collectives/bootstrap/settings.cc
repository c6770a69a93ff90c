#include "shardkit/collectives/bootstrap/settings.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/environment.h"
#include "shardkit/collectives/call/copy_trials.h"

namespace shardkit::internal {
namespace {

absl::string_view SettingNamed(const char* name) {
  return absl::StripAsciiWhitespace(EnvironmentVariable(name));
}

absl::Status ReadDuration(const char* name, absl::Duration& duration) {
  const absl::string_view text = SettingNamed(name);
  if (text.empty()) return absl::OkStatus();
  absl::Duration read;
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && seconds > 0) {
    read = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(text, &read)) {
    read = absl::ZeroDuration();
  }
  if (read <= absl::ZeroDuration()) {
    return Invalid(
        name, " is '", text,
        "'; expected a positive time such as 90, 90s, 10m, 1h or inf");
  }
  duration = read;
  return absl::OkStatus();
}

absl::Status ReadSwitch(const char* name, bool& is_on) {
  const absl::string_view text = SettingNamed(name);
  if (!text.empty() && !absl::SimpleAtob(text, &is_on)) {
    return Invalid(name, " is '", text, "'; expected 0 or 1");
  }
  return absl::OkStatus();
}

absl::Status CheckOptions(const GroupOptions& options) {
  if (options.setup_timeout <= absl::ZeroDuration() ||
      options.arrival_timeout <= absl::ZeroDuration() ||
      options.progress_timeout <= absl::ZeroDuration()) {
    return Invalid("every timeout must be positive");
  }
  if (options.notice_after <= absl::ZeroDuration())
    return Invalid("notice_after must be positive");
  if (options.chunk_bytes < 64 || options.chunk_bytes > (1 << 30) ||
      options.chunk_bytes % 64 != 0) {
    return Invalid("chunk_bytes is ", options.chunk_bytes,
                   "; expected a multiple of 64 from 64 to 2^30");
  }
  if (options.window < 1 || options.window > 1024) {
    return Invalid("window is ", options.window, "; expected 1 to 1024");
  }
  return absl::OkStatus();
}

}  // namespace

Settings Settings::From(const GroupOptions& given) {
  Settings settings{given, CheckOptions(given)};
  GroupOptions& options = settings.options;
  absl::Status& problem = settings.problem;
  problem.Update(ReadDuration("SHARDKIT_SETUP_TIMEOUT", options.setup_timeout));
  problem.Update(
      ReadDuration("SHARDKIT_ARRIVAL_TIMEOUT", options.arrival_timeout));
  problem.Update(
      ReadDuration("SHARDKIT_PROGRESS_TIMEOUT", options.progress_timeout));
  problem.Update(ReadDuration("SHARDKIT_NOTICE_AFTER", options.notice_after));
  problem.Update(ReadSwitch("SHARDKIT_DEVICE_RING", options.device_ring));
  problem.Update(CopyTrials::CheckSetting());
  return settings;
}

}  // namespace shardkit::internal
