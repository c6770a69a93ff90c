#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/drawing.h"
#include "shardkit/tools/cli/checkpoint/layout_text.h"
#include "shardkit/tools/cli/checkpoint/plan_model.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Annotate;
using internal::Invalid;

constexpr char kPlanUsage[] =
    R"(Usage: shardkit plan CHECKPOINT --to=[GLOB=]LAYOUT... [OPTION...]
       shardkit plan --shape=SHAPE --from=LAYOUT --to=LAYOUT [--dtype=F32] [--svg]

With a checkpoint, shows each rank's memory and traffic before anything runs. It
reads no tensor's data. Without --from, that is for loading the checkpoint, and
with it, for moving live tensors of those types.

  shardkit plan model --to=4:S0 --to='*o_proj*=4:S1u64' --dtype=BF16

  --to=GLOB=LAYOUT    for the results whose names match; the first match counts
  --to=LAYOUT         for the rest, replicating those with too few dimensions
  --from=...          the same, for the tensors that the mapping takes
  --map=FILE, --set NAME=N, --dtype=TYPE, --model-only, --reverse, --like=PATH
                      as for convert; what a rule joins is split by sections

With --shape, draws two layouts of one tensor, and the bytes that each rank would
send to each other. "0,1" marks replicas, and "0+1" addends.

  shardkit plan --shape=1024x512 --from=4:S0 --to=2x2:R,S1

A LAYOUT is MESH:PLACEMENTS, of up to 1,024 ranks, or 64 in a drawing. MESH is a
shape, such as 4 or 2x2, with ranks other than 0, 1, 2, ... listed after it, as in
2@4,5. There is one placement for each of its dimensions:

  R           Replicate              P      Partial(sum)
  S0          Shard(0)               S0/2   StridedShard(0, 2)
  S0u64       cut at multiples of 64, such as whole heads
  S0[8+4u2]   sections of 8 and 4, each split on its own, the second in twos
  S0u64r      r repeats units if there are too few, and b deals them evenly

So a whole tensor on rank 0 is 1:R.
)";

constexpr int kMaxDrawnRanks = 64;

absl::StatusOr<Layout> ParseDrawnLayout(absl::string_view text,
                                        const Shape& shape) {
  SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec spec,
                            ParseLayout(text, kMaxDrawnRanks));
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
  const absl::StatusOr<Layout> from = ParseDrawnLayout(from_text, shape);
  SHARDKIT_RETURN_IF_ERROR(Annotate(from.status(), "--from"));
  const absl::StatusOr<Layout> to = ParseDrawnLayout(to_text, shape);
  SHARDKIT_RETURN_IF_ERROR(Annotate(to.status(), "--to"));
  SHARDKIT_ASSIGN_OR_RETURN(
      const Drawing drawing,
      Drawing::Create({"", dtype, *from, *to}, internal::Escape(from_text),
                      internal::Escape(to_text)));
  return svg ? drawing.ToSvg() : drawing.ToText();
}

int RunPlan(absl::Span<const std::string> args) {
  const bool has_shape = std::any_of(
      args.begin(), args.end(),
      [](const std::string& arg) { return absl::StartsWith(arg, "--shape"); });
  if (!has_shape) return PlanModel(args);
  const absl::StatusOr<std::string> picture = Draw(args);
  if (!picture.ok())
    return UsageError(kPlanCommand, picture.status().message());
  return Print(kPlanCommand, *picture);
}

}  // namespace

const Command kPlanCommand = {"plan",
                              "Show the memory and traffic of a load or a move",
                              kPlanUsage, RunPlan};

}  // namespace shardkit::cli
