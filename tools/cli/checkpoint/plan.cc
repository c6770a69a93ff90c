#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/drawing.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Annotate;
using internal::Invalid;
using internal::Quote;

constexpr char kPlanUsage[] =
    R"(Usage: shardkit plan --shape=SHAPE --from=LAYOUT --to=LAYOUT [--dtype=F32] [--svg]

Draws two layouts of a tensor, and the bytes that each rank would send to each
other to go from one to the other. "0,1" marks replicas, and "0+1" addends.

  shardkit plan --shape=1024x512 --from=4:S0 --to=2x2:R,S1

A LAYOUT is MESH:PLACEMENTS, of up to 64 ranks. MESH is a shape, such as 4 or
2x2, with ranks other than 0, 1, 2, ... listed after it, as in 2@4,5. There is
one placement for each of its dimensions:

  S0     Shard(0)              R   Replicate
  S0/2   StridedShard(0, 2)    P   Partial(sum)

So a whole tensor on rank 0 is 1:R.
)";

constexpr int kMaxDrawnRanks = 64;

using Pair = std::pair<absl::string_view, absl::string_view>;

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

absl::StatusOr<MeshPlacement> ParsePlacement(absl::string_view text) {
  if (text == "R") return Replicate();
  if (text == "P") return Partial();
  const Pair parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  absl::string_view head = parts.first;
  int dim = 0;
  if (absl::ConsumePrefix(&head, "S") && absl::SimpleAtoi(head, &dim)) {
    if (parts.first == text) return Shard(dim);
    if (int factor = 0; absl::SimpleAtoi(parts.second, &factor))
      return StridedShard(dim, factor);
  }
  return Invalid("the placement ", Quote(text),
                 " is not like S0, S0/2, R or P");
}

absl::StatusOr<Layout> ParseLayout(absl::string_view text, const Shape& shape) {
  const Pair halves = absl::StrSplit(text, absl::MaxSplits(':', 1));
  if (halves.second.empty())
    return Invalid("expected MESH:PLACEMENTS, such as 4:S0");
  const Pair mesh_parts = absl::StrSplit(halves.first, absl::MaxSplits('@', 1));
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
  if (mesh.size() > kMaxDrawnRanks) {
    return Invalid("the mesh has ", mesh.size(), " ranks; expected at most ",
                   kMaxDrawnRanks);
  }
  std::vector<MeshPlacement> placements;
  for (const absl::string_view part : absl::StrSplit(halves.second, ',')) {
    SHARDKIT_ASSIGN_OR_RETURN(placements.emplace_back(), ParsePlacement(part));
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto spec,
      MeshShardingSpec::Create(std::move(mesh), std::move(placements)));
  return spec.BuildLayout(shape);
}

absl::StatusOr<std::string> Draw(absl::Span<const std::string> args) {
  std::string shape_text, from_text, to_text;
  std::string dtype_text = "F32";
  bool svg = false;
  SHARDKIT_ASSIGN_OR_RETURN(const auto rest,
                            ParseOptions(args, {{"shape", &shape_text},
                                                {"from", &from_text},
                                                {"to", &to_text},
                                                {"dtype", &dtype_text},
                                                {"svg", &svg}}));
  if (!rest.empty() || shape_text.empty() || from_text.empty() ||
      to_text.empty()) {
    return Invalid("expected --shape, --from and --to, and no other argument");
  }
  SHARDKIT_ASSIGN_OR_RETURN(const Dims dims, ParseNumbers(shape_text));
  SHARDKIT_ASSIGN_OR_RETURN(const Shape shape, Shape::Create(dims));
  SHARDKIT_ASSIGN_OR_RETURN(const DType dtype,
                            ParseDType(absl::AsciiStrToUpper(dtype_text)));
  SHARDKIT_RETURN_IF_ERROR(ByteSize(dtype, shape).status());
  const absl::StatusOr<Layout> from = ParseLayout(from_text, shape);
  SHARDKIT_RETURN_IF_ERROR(Annotate(from.status(), "--from"));
  const absl::StatusOr<Layout> to = ParseLayout(to_text, shape);
  SHARDKIT_RETURN_IF_ERROR(Annotate(to.status(), "--to"));
  SHARDKIT_ASSIGN_OR_RETURN(
      const Drawing drawing,
      Drawing::Create({"", dtype, *from, *to}, internal::Escape(from_text),
                      internal::Escape(to_text)));
  return svg ? drawing.ToSvg() : drawing.ToText();
}

int RunPlan(absl::Span<const std::string> args) {
  const absl::StatusOr<std::string> picture = Draw(args);
  if (!picture.ok())
    return UsageError(kPlanCommand, picture.status().message());
  return Print(kPlanCommand, *picture);
}

}  // namespace

const Command kPlanCommand = {"plan",
                              "Draw two layouts and the traffic between them",
                              kPlanUsage, RunPlan};

}  // namespace shardkit::cli
