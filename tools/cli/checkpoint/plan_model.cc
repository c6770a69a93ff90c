#include "shardkit/tools/cli/checkpoint/plan_model.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/plan/traffic.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/input.h"
#include "shardkit/tools/cli/checkpoint/layout_text.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Annotate;
using internal::Invalid;
using internal::LoweredMapping;
using internal::MappedMoves;
using internal::Quote;

constexpr int kMaxPlannedRanks = 1024;

// All the values of --from, or of --to.
class LayoutRules {
 public:
  explicit LayoutRules(const char* flag) : flag_(flag) {}

  absl::Status Parse(const std::vector<std::string>& values) {
    for (const std::string& value : values) {
      const size_t equals = value.rfind('=');
      const bool has_glob = equals != std::string::npos;
      absl::StatusOr<MeshShardingSpec> spec = ParseLayout(
          has_glob ? value.substr(equals + 1) : value, kMaxPlannedRanks);
      SHARDKIT_RETURN_IF_ERROR(
          Annotate(spec.status(), flag_, " ", Quote(value)));
      if (has_glob) {
        globs_.push_back({value.substr(0, equals), *std::move(spec)});
      } else if (std::exchange(rest_, *std::move(spec))) {
        return Invalid("only one ", flag_, " may have no GLOB");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Layout> LayoutOf(const std::string& name,
                                  const Mapping::Result& tensor) {
    absl::StatusOr<MeshShardingSpec> spec = SpecOf(name, tensor.type.shape);
    if (spec.ok() && !tensor.sections.empty())
      spec = tensor.WithSections(*spec);
    absl::StatusOr<Layout> layout =
        spec.ok() ? spec->BuildLayout(tensor.type.shape) : spec.status();
    if (layout.ok()) return layout;
    return Annotate(layout.status(), flag_, " for ", Quote(name), ", which is ",
                    tensor.type.ToString());
  }

  void WarnOfUnused() const {
    if (rest_tensors_ > 0 && rest_tensors_ == too_flat_) {
      Warn(kPlanCommand, absl::StrCat("no tensor has the dimension that ",
                                      flag_, " names, so it replicates them"));
    }
    for (const Glob& glob : globs_) {
      if (!glob.used)
        Warn(kPlanCommand, absl::StrCat("no tensor is left for ", flag_, " ",
                                        Quote(glob.pattern)));
    }
  }

 private:
  struct Glob {
    std::string pattern;
    MeshShardingSpec spec;
    bool used = false;
  };

  absl::StatusOr<MeshShardingSpec> SpecOf(const std::string& name,
                                          const Shape& shape) {
    for (Glob& glob : globs_) {
      if (fnmatch(glob.pattern.c_str(), name.c_str(), 0) != 0) continue;
      glob.used = true;
      return glob.spec;
    }
    if (!rest_) return Invalid("no GLOB matches it; add a LAYOUT for the rest");
    std::vector<MeshPlacement> placements(rest_->placements().begin(),
                                          rest_->placements().end());
    const auto lacks = [&](const auto* split) {
      return split != nullptr &&
             (split->dim >= shape.ndim() || split->dim < -shape.ndim());
    };
    for (MeshPlacement& placement : placements) {
      if (lacks(std::get_if<Shard>(&placement)) ||
          lacks(std::get_if<StridedShard>(&placement)))
        placement = Replicate();
    }
    ++rest_tensors_;
    if (!std::equal(placements.begin(), placements.end(),
                    rest_->placements().begin()))
      ++too_flat_;
    return MeshShardingSpec::Create(rest_->mesh(), std::move(placements));
  }

  const char* const flag_;
  std::vector<Glob> globs_;
  std::optional<MeshShardingSpec> rest_;
  int64_t rest_tensors_ = 0;
  int64_t too_flat_ = 0;  // Of those.
};

absl::StatusOr<MappedMoves> PlaceModel(const LoweredMapping& lowered,
                                       LayoutRules* from, LayoutRules& to) {
  MappedMoves moves;
  for (int id = 0;
       from != nullptr && id < static_cast<int>(lowered.sources.size()); ++id) {
    const auto& [name, type] = lowered.sources[id];
    SHARDKIT_ASSIGN_OR_RETURN(Layout layout,
                              from->LayoutOf(name, {type, {}, {}}));
    moves.sources.push_back({id, name, type.dtype, std::move(layout)});
  }
  for (const auto& [name, result] : lowered.results) {
    SHARDKIT_ASSIGN_OR_RETURN(Layout layout, to.LayoutOf(name, result));
    moves.targets.push_back({name, result.type.dtype, std::move(layout),
                             result.pieces, result.padding});
  }
  return moves;
}

// Each rank's bytes, in the columns of the table.
using Ledger = std::map<GlobalRank, std::vector<int64_t>>;

absl::Status AddBytes(absl::StatusOr<int64_t> bytes, size_t column,
                      std::vector<int64_t>& row) {
  SHARDKIT_RETURN_IF_ERROR(bytes.status());
  row.resize(std::max(row.size(), column + 1));
  if (!__builtin_add_overflow(row[column], *bytes, &row[column]))
    return absl::OkStatus();
  return absl::OutOfRangeError("there are too many bytes to count");
}

template <typename Tensors>
absl::Status AddMemory(const Tensors& tensors, size_t column, Ledger& ledger) {
  for (const auto& tensor : tensors) {
    for (const internal::LocalTensor& local : tensor.layout.tiling().locals) {
      SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(
          tensor.name, AddBytes(ByteSize(tensor.dtype, local.shape), column,
                                ledger[local.rank])));
    }
  }
  return absl::OkStatus();
}

absl::Status AddStoredBytes(const LoweredMapping& lowered,
                            const MappedMoves& moves, size_t column,
                            Ledger& ledger) {
  for (const MappedMoves::Target& target : moves.targets) {
    const internal::Tiling& tiling = target.layout.tiling();
    for (const internal::Tile& tile : tiling.tiles) {
      for (const auto& part :
           internal::ClipPieces(target.pieces, internal::kInResult, tile.box)) {
        const int64_t bytes = internal::ElementsToBytes(
            part.num_elements(),
            BitWidth(lowered.sources[part.source].type.dtype));
        for (const internal::Holder& holder : tiling.HoldersOf(tile))
          SHARDKIT_RETURN_IF_ERROR(
              AddBytes(bytes, column, ledger[holder.rank]));
      }
    }
  }
  return absl::OkStatus();
}

// Consecutive ranks with the same figures share a row.
absl::StatusOr<std::string> FormatLedger(std::vector<std::string> headings,
                                         Ledger ledger) {
  const size_t columns = headings.size() - 1;
  Table table = {std::move(headings)};
  const auto add_row = [&](std::string ranks, const std::vector<int64_t>& row) {
    table.push_back({std::move(ranks)});
    for (const int64_t bytes : row) table.back().push_back(FormatBytes(bytes));
  };
  std::vector<int64_t> total;
  for (auto& [rank, row] : ledger) {
    row.resize(columns);
    for (size_t i = 0; i < columns; ++i)
      SHARDKIT_RETURN_IF_ERROR(AddBytes(row[i], i, total));
  }
  for (auto next = ledger.begin(); next != ledger.end();) {
    const auto& [first, row] = *next;
    int last = first.value();
    for (++next; next != ledger.end() && next->first.value() - 1 == last &&
                 next->second == row;
         ++next)
      ++last;
    add_row(last == first.value()
                ? absl::StrCat(last)
                : absl::StrCat(first.value(), "..", last, " each"),
            row);
  }
  add_row("all", total);
  return FormatTable(table);
}

absl::StatusOr<std::string> Tabulate(const Checkpoint& model, LayoutRules* from,
                                     LayoutRules& to) {
  const absl::StatusOr<Checkpoint> mapped =
      internal::ViewOf(model).base != nullptr ? model : model.Mapped(Mapping());
  SHARDKIT_RETURN_IF_ERROR(mapped.status());
  const LoweredMapping& lowered = internal::ViewOf(*mapped).lowered;
  SHARDKIT_ASSIGN_OR_RETURN(const MappedMoves moves,
                            PlaceModel(lowered, from, to));
  Ledger ledger;
  if (from == nullptr) {
    SHARDKIT_RETURN_IF_ERROR(AddMemory(moves.targets, 0, ledger));
    SHARDKIT_RETURN_IF_ERROR(AddStoredBytes(lowered, moves, 1, ledger));
    return FormatLedger({"RANK", "HOLDS", "NEEDS FROM FILES"},
                        std::move(ledger));
  }
  SHARDKIT_RETURN_IF_ERROR(AddMemory(moves.sources, 0, ledger));
  SHARDKIT_RETURN_IF_ERROR(AddMemory(moves.targets, 1, ledger));
  for (auto& [rank, row] : ledger) {
    SHARDKIT_ASSIGN_OR_RETURN(const Traffic traffic,
                              internal::TrafficOfMapped(moves, rank));
    row.resize(2);
    row.insert(row.end(), {traffic.total_sent(), traffic.total_received(),
                           traffic.copied});
  }
  return FormatLedger(
      {"RANK", "SOURCES", "TARGETS", "SENDS", "RECEIVES", "COPIES"},
      std::move(ledger));
}

}  // namespace

int PlanModel(absl::Span<const std::string> args) {
  std::vector<std::string> from_values, to_values;
  MappingOptions mapping;
  bool svg = false;
  const auto operands = ParseWithMappingOptions(
      args, {{"from", &from_values}, {"to", &to_values}, {"svg", &svg}},
      mapping);
  LayoutRules from("--from");
  LayoutRules to("--to");
  absl::Status usage = operands.status();
  if (usage.ok() && (operands->size() != 1 || to_values.empty()))
    usage = Invalid(
        "expected a checkpoint and --to, or else --shape, --from and --to");
  if (svg) usage.Update(Invalid("--svg draws one tensor, and needs --shape"));
  usage.Update(from.Parse(from_values));
  usage.Update(to.Parse(to_values));
  if (!usage.ok()) return UsageError(kPlanCommand, usage.message());

  const absl::StatusOr<Input> input =
      OpenInput(kPlanCommand, operands->front(), mapping);
  if (!input.ok()) return Failure(kPlanCommand, input.status());
  const absl::StatusOr<std::string> table =
      Tabulate(input->checkpoint, from_values.empty() ? nullptr : &from, to);
  if (!table.ok()) return Failure(kPlanCommand, table.status());
  from.WarnOfUnused();
  to.WarnOfUnused();
  return Print(kPlanCommand,
               absl::StrCat(FormatContents(input->checkpoint), "\n\n", *table));
}

}  // namespace shardkit::cli
