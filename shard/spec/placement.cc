#include "shardkit/shard/spec/placement.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <ostream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"

namespace shardkit {

absl::StatusOr<Placement> Placement::Parse(absl::string_view text) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Placement> {
    const auto refuse = [text](absl::string_view cause) {
      return internal::Invalid(
          "placement \"", absl::CHexEscape(text), "\": ", cause,
          "; expected a form such as \"rank:0/cpu\" or \"rank:1/cuda:0\"");
    };

    const size_t slash = text.find('/');
    const bool has_slash = slash != absl::string_view::npos;
    const absl::StatusOr<Device> device =
        Device::Parse(has_slash ? text.substr(slash + 1) : text);
    if (absl::IsResourceExhausted(device.status())) return device.status();
    if (has_slash && !device.ok()) return refuse(device.status().message());
    if (!has_slash && device.ok()) return Placement(*device);

    Placement placement(device.value_or(Device()));
    absl::string_view owner = text.substr(0, slash);
    if (absl::ConsumePrefix(&owner, "rank:")) {
      int rank = 0;
      if (!std::all_of(owner.begin(), owner.end(), absl::ascii_isdigit) ||
          !absl::SimpleAtoi(owner, &rank)) {
        return refuse("the rank is not a number from 0 to 2147483647");
      }
      placement.rank_ = GlobalRank(rank);
    } else if (owner.empty()) {
      return refuse("the rank or worker is missing");
    } else if (owner.find(':') != absl::string_view::npos) {
      return refuse(absl::StrCat("\"", absl::CHexEscape(owner),
                                 "\" is not a rank or a worker",
                                 has_slash ? "" : " or a device"));
    } else {
      placement.worker_ = std::make_shared<const std::string>(owner);
    }
    return placement;
  });
}

std::string Placement::ToString() const {
  if (rank_) {
    return absl::StrCat("rank:", rank_->value(), "/", device_.ToString());
  }
  if (worker_) return absl::StrCat(*worker_, "/", device_.ToString());
  return device_.ToString();
}

std::ostream& operator<<(std::ostream& out, const Placement& placement) {
  return out << placement.ToString();
}

namespace internal {

absl::Status CheckPlacement(const Placement& placement) {
  if (placement.rank().value_or(GlobalRank(0)).value() < 0) {
    return Invalid("placement ", placement.ToString(),
                   " has a negative rank; ranks count from 0");
  }
  return absl::OkStatus();
}

}  // namespace internal
}  // namespace shardkit
