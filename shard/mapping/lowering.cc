#include "shardkit/shard/mapping/lowering.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/matching.h"
#include "shardkit/shard/mapping/rule_run.h"
#include "shardkit/shard/mapping/rules.h"
#include "shardkit/shard/mapping/steps.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::internal {
namespace {

// Results and pieces, beyond one of each for every source.
constexpr size_t kMaxLoweredParts = 1 << 21;

// Returns an error if a piece cuts a tensor of packed elements inside a byte.
absl::Status CheckWholeBytes(const TensorType& type, const MappedPiece& piece,
                             PieceSide side) {
  if (BitWidth(type.dtype) % 8 == 0) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView whole, ViewWithoutData(type));
  return ViewOfPiece(piece, side, whole, Dims(whole.ndim(), 0)).status();
}

class Lowering {
 public:
  Lowering(const Mapping& mapping, const TensorTypes& sources)
      : mapping_(mapping),
        rules_(MappingAccess::RulesOf(mapping)),
        errors_(rules_.errors),
        kept_(sources.size()),
        parts_left_(kMaxLoweredParts + 2 * sources.size()) {
    lowered_.sources.reserve(sources.size());
    for (const auto& [name, type] : sources) {
      lowered_.sources.push_back({name, type});
    }
  }

  absl::StatusOr<LoweredMapping> Run() && {
    if (mapping_.dtype()) {
      errors_.Check(MappingErrors::kNoRule,
                    Annotate(CheckCastable(*mapping_.dtype()), "its dtype"));
    }
    const Matches matches = MatchSources(mapping_, lowered_.sources, errors_);
    std::vector<bool> used(lowered_.sources.size());
    std::vector<bool> sound(rules_.rules.size());
    for (int i = 0; i < static_cast<int>(rules_.rules.size()); ++i) {
      const CheckedRule& rule = rules_.rules[i];
      if (!matches.rules[i].matched) {
        lowered_.unmatched_rules.push_back(
            absl::StrCat("rule ", i + 1, " (", Quote(rule.first_name), ")"));
      } else if (!errors_.Has(i) && !rule.only_drops()) {
        RunRule({mapping_, i, lowered_.sources, matches, used, errors_},
                [&](RuleOutput output) { AddOutput(i, std::move(output)); });
        sound[i] = !errors_.Has(i);
      }
    }
    for (int i = 0; i < static_cast<int>(used.size()); ++i) {
      const int rule = matches.takers[i];
      const std::string& name = lowered_.sources[i].name;
      if (rule == MappingErrors::kNoRule) {
        AddOther(i, used[i]);
      } else if (sound[rule] && !used[i]) {
        errors_.Add(rule, Quote(name),
                    " is there, but its other parts are not");
      }
      if (!kept_[i]) lowered_.dropped.push_back(name);
    }
    SHARDKIT_RETURN_IF_ERROR(errors_.ToStatus());
    return std::move(lowered_);
  }

 private:
  void AddOther(int source, bool borrowed) {
    const auto& [name, type] = lowered_.sources[source];
    if (rules_.others == Mapping::Others::kKeep) {
      AddOutput(MappingErrors::kNoRule,
                {{{source}, {type}}, {Draft(0, type)}, {name}});
    } else if (rules_.others == Mapping::Others::kError && !borrowed) {
      errors_.Add(MappingErrors::kNoRule, "no rule takes ", Quote(name),
                  ", and \"others\" is \"error\"");
    }
  }

  void AddOutput(int rule, RuleOutput output) {
    const size_t count = output.names.size();
    for (size_t i = 0; i < count && parts_left_ > 0; ++i) {
      const bool copies = output.drafts.size() != count;
      Add(rule, output.names[i],
          copies ? Draft(output.drafts.front()) : std::move(output.drafts[i]),
          output.operands);
      if (copies || i + 1 == count) {
        first_use_ += static_cast<int>(output.operands.sources.size());
      }
    }
  }

  void Add(int rule, const std::string& name, Draft draft,
           const Operands& operands) {
    const size_t parts =
        draft.operands.size() + draft.pieces.size() + draft.padding.size();
    parts_left_ -= std::min(parts, parts_left_);
    if (parts_left_ == 0) {
      errors_.Add(rule, "at ", Quote(name), " the results have more than ",
                  kMaxLoweredParts, " pieces");
      return;
    }
    LoweredTensor tensor;
    tensor.rule = rule;
    errors_.Check(rule, Annotate(Finish(std::move(draft), operands, tensor),
                                 "the result ", Quote(name)));
    const std::string source = Quote(tensor.sources.front());
    const auto [entry, is_new] =
        lowered_.results.try_emplace(name, std::move(tensor));
    if (is_new) return;
    const LoweredTensor& other = entry->second;
    errors_.Add(std::max(rule, other.rule), "two results are named ",
                Quote(name), ": one from ", Quote(other.sources.front()),
                " by rule ", other.rule + 1, ", and one from ", source,
                rule == MappingErrors::kNoRule
                    ? ", which no rule takes"
                    : absl::StrCat(" by rule ", rule + 1));
  }

  absl::Status Finish(Draft draft, const Operands& operands,
                      LoweredTensor& tensor) {
    std::set<int> listed;
    for (const int operand : draft.operands) {
      const int source = operands.sources[operand];
      kept_[source] = true;
      if (listed.insert(source).second) {
        tensor.sources.push_back(lowered_.sources[source].name);
      }
    }
    const DType dtype = draft.type.dtype;
    if (mapping_.dtype() && !draft.cast && BitWidth(dtype) >= 16 &&
        CanCast(DType::kF32, dtype)) {
      SHARDKIT_RETURN_IF_ERROR(
          CastDraft(draft, *mapping_.dtype(), operands.types));
    }
    tensor.type = draft.type;
    tensor.pieces = std::move(draft.pieces);
    tensor.padding = std::move(draft.padding);
    tensor.sections = std::move(draft.sections);
    for (std::vector<int64_t>& sections : tensor.sections) {
      if (sections.size() < 2) sections.clear();
    }
    SHARDKIT_RETURN_IF_ERROR(
        ByteSize(tensor.type.dtype, tensor.type.shape).status());
    for (MappedPiece& piece : tensor.pieces) {
      SHARDKIT_RETURN_IF_ERROR(
          CheckWholeBytes(operands.types[piece.source], piece, kInSource));
      SHARDKIT_RETURN_IF_ERROR(CheckWholeBytes(tensor.type, piece, kInResult));
      if (!piece.via.empty() && piece.via.back() == tensor.type.dtype) {
        piece.via.pop_back();
      }
      piece.use = first_use_ + piece.source;
      piece.source = operands.sources[piece.source];
    }
    for (const MappedPiece& piece : tensor.padding) {
      SHARDKIT_RETURN_IF_ERROR(CheckWholeBytes(tensor.type, piece, kInResult));
    }
    return absl::OkStatus();
  }

  const Mapping& mapping_;
  const MappingRules& rules_;
  MappingErrors errors_;
  LoweredMapping lowered_;
  std::vector<bool> kept_;  // For each source, whether a result has it.
  size_t parts_left_;
  int first_use_ = 0;  // The use that operand 0 of the next result is.
};

}  // namespace

absl::StatusOr<LoweredMapping> LowerMapping(const Mapping& mapping,
                                            const TensorTypes& sources) {
  return Lowering(mapping, sources).Run();
}

}  // namespace shardkit::internal
