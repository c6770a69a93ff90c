#include "shardkit/tools/cli/checkpoint/layout_text.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::cli {
namespace {

using internal::Invalid;
using internal::Quote;

using Halves = std::pair<absl::string_view, absl::string_view>;

template <typename Integer>
bool ConsumeNumber(absl::string_view& text, Integer& number) {
  const size_t length =
      std::min(text.size(), text.find_first_not_of("-0123456789"));
  const bool read = absl::SimpleAtoi(text.substr(0, length), &number);
  text.remove_prefix(length);
  return read;
}

bool ConsumeUnit(absl::string_view& text, int64_t& unit) {
  return !absl::ConsumePrefix(&text, "u") || ConsumeNumber(text, unit);
}

std::optional<MeshPlacement> ReadPlacement(absl::string_view text) {
  if (text == "R") return Replicate();
  if (text == "P") return Partial();
  Shard shard(0);
  if (!absl::ConsumePrefix(&text, "S") || !ConsumeNumber(text, shard.dim))
    return std::nullopt;
  if (absl::ConsumePrefix(&text, "/")) {
    int64_t factor = 0;
    if (!absl::SimpleAtoi(text, &factor)) return std::nullopt;
    return StridedShard(shard.dim, factor);
  }
  if (!ConsumeUnit(text, shard.unit)) return std::nullopt;
  if (absl::ConsumePrefix(&text, "[")) {
    do {
      Section& section = shard.sections.emplace_back(0);
      if (!ConsumeNumber(text, section.size) ||
          !ConsumeUnit(text, section.unit))
        return std::nullopt;
    } while (absl::ConsumePrefix(&text, "+"));
    if (!absl::ConsumePrefix(&text, "]")) return std::nullopt;
  }
  if (!text.empty() && text != "r" && text != "b" && text != "rb" &&
      text != "br")
    return std::nullopt;
  shard.replicate_units = absl::StrContains(text, 'r');
  shard.balanced = absl::StrContains(text, 'b');
  return shard;
}

}  // namespace

absl::StatusOr<Dims> ParseNumbers(absl::string_view text) {
  Dims numbers;
  for (const absl::string_view part :
       absl::StrSplit(text, absl::ByAnyChar("x,"))) {
    if (!absl::SimpleAtoi(part, &numbers.emplace_back())) {
      return Invalid(Quote(text), " is not a list of integers, such as 2x4");
    }
  }
  return numbers;
}

absl::StatusOr<MeshShardingSpec> ParseLayout(absl::string_view text,
                                             int max_ranks) {
  const Halves halves = absl::StrSplit(text, absl::MaxSplits(':', 1));
  if (halves.second.empty())
    return Invalid("expected MESH:PLACEMENTS, such as 4:S0");
  const Halves mesh_parts =
      absl::StrSplit(halves.first, absl::MaxSplits('@', 1));
  SHARDKIT_ASSIGN_OR_RETURN(const Dims mesh_shape,
                            ParseNumbers(mesh_parts.first));
  std::vector<GlobalRank> ranks;
  if (mesh_parts.first != halves.first) {
    for (const absl::string_view part :
         absl::StrSplit(mesh_parts.second, ',')) {
      int rank = 0;
      if (!absl::SimpleAtoi(part, &rank))
        return Invalid(Quote(part), " is not a rank");
      ranks.emplace_back(rank);
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(Mesh mesh,
                            Mesh::Create(mesh_shape, {}, std::move(ranks)));
  if (mesh.size() > max_ranks)
    return Invalid("the mesh has ", mesh.size(), " ranks; expected at most ",
                   max_ranks);
  std::vector<MeshPlacement> placements;
  for (const absl::string_view part : absl::StrSplit(halves.second, ',')) {
    const std::optional<MeshPlacement> placement =
        ReadPlacement(absl::StripAsciiWhitespace(part));
    if (!placement)
      return Invalid("the placement ", Quote(part),
                     " is not like S0, S0u64, S0[8+4], S0/2, R or P");
    placements.push_back(*placement);
  }
  return MeshShardingSpec::Create(std::move(mesh), std::move(placements));
}

}  // namespace shardkit::cli
