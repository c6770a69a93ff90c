#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/error_list.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/mapping/matching.h"
#include "shardkit/shard/mapping/steps.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::internal {
namespace {

MappedPiece TurnedAround(MappedPiece piece, int source) {
  piece.source = source;
  piece.use = 0;
  piece.via.clear();
  std::swap(piece.origin[kInSource], piece.origin[kInResult]);
  for (MappedPiece::Axis& axis : piece.axes) {
    std::swap(axis.dim[kInSource], axis.dim[kInResult]);
    std::swap(axis.step[kInSource], axis.step[kInResult]);
  }
  piece.Simplify();
  return piece;
}

class Reversal {
 public:
  Reversal(LoweredMapping forward, const TensorTypes& mapped)
      : forward_(std::move(forward)), ways_(forward_.sources.size()) {
    for (const auto& [name, type] : mapped)
      back_.sources.push_back({name, type});
  }

  absl::StatusOr<LoweredMapping> Run() && {
    for (const auto& [name, type] : back_.sources) CheckMapped(name, type);
    for (const auto& [name, result] : forward_.results) AddWays(name, result);
    for (size_t i = 0; i < ways_.size(); ++i) {
      if (!ways_[i].empty()) AddOriginal(forward_.sources[i], ways_[i]);
    }
    for (const std::string& name : missing_) {
      const LoweredTensor& result = forward_.results.at(name);
      errors_.Add(result.rule, Quote(name), " is missing, so ",
                  Quote(result.sources.front()), " cannot come back");
    }
    SHARDKIT_RETURN_IF_ERROR(errors_.ToStatus());
    back_.dropped = std::move(forward_.dropped);
    back_.unmatched_rules = std::move(forward_.unmatched_rules);
    return std::move(back_);
  }

 private:
  // One way to get all of an original back.
  struct Way {
    LoweredTensor::Copy copy;
    std::vector<std::string> missing;
    std::set<std::vector<DType>> roundings;  // Those of its pieces.
    int rule = MappingErrors::kNoRule;

    bool exact() const {
      return roundings.size() == 1 && roundings.begin()->empty();
    }
  };

  void CheckMapped(const std::string& name, const TensorType& type) {
    const auto found = forward_.results.find(name);
    if (found == forward_.results.end()) {
      errors_.Add(MappingErrors::kNoRule, Quote(name),
                  " is not something that it makes of the originals");
      return;
    }
    const LoweredTensor& result = found->second;
    if (type.shape != result.type.shape ||
        !CanCast(type.dtype, result.type.dtype)) {
      errors_.Add(result.rule, Quote(name), " is ", type.ToString(),
                  ", but the originals make it ", result.type.ToString());
    }
  }

  void AddWays(const std::string& name, const LoweredTensor& result) {
    const int mapped = FindSource(back_.sources, name);
    const auto way_of = [&](int original, int use) -> Way& {
      Way& way = ways_[original][use];
      way.rule = result.rule;
      auto& names = mapped < 0 ? way.missing : way.copy.sources;
      if (names.empty() || names.back() != name) names.push_back(name);
      return way;
    };
    for (const MappedPiece& piece : result.pieces) {
      Way& way = way_of(piece.source, piece.use);
      if (mapped < 0) continue;
      way.copy.pieces.push_back(TurnedAround(piece, mapped));
      const DType first = forward_.sources[piece.source].type.dtype;
      std::vector<DType> roundings(piece.via.begin(), piece.via.end());
      AddRounding(first, result.type.dtype, roundings);
      AddRounding(first, back_.sources[mapped].type.dtype, roundings);
      way.roundings.insert(std::move(roundings));
    }
    // An empty original has no pieces, and any one of its results will do.
    for (const std::string& source : result.sources) {
      const int original = FindSource(forward_.sources, source);
      if (forward_.sources[original].type.shape.num_elements() > 0) continue;
      way_of(original, /*use=*/mapped);
    }
  }

  void AddOriginal(const LoweredMapping::Source& original,
                   std::map<int, Way>& ways) {
    std::vector<Way*> whole;
    for (auto& [use, way] : ways) {
      if (way.missing.empty()) whole.push_back(&way);
    }
    if (whole.empty()) {
      const std::vector<std::string>& names = ways.begin()->second.missing;
      missing_.insert(names.begin(), names.end());
      return;
    }
    if (original.type.shape.num_elements() == 0)
      whole.erase(whole.begin() + 1, whole.end());
    std::stable_partition(whole.begin(), whole.end(),
                          [](const Way* way) { return way->exact(); });
    Way& best = *whole.front();
    LoweredTensor& tensor = back_.results[original.name];
    for (Way* way : absl::MakeSpan(whole).subspan(1)) {
      if (way->roundings != best.roundings) {
        if (!best.exact() || way->roundings.size() > 1) {
          errors_.Add(way->rule, Quote(best.copy.sources.front()), " and ",
                      Quote(way->copy.sources.front()), " both hold ",
                      Quote(original.name),
                      ", but are rounded in different ways and cannot be "
                      "compared; leave one of them out");
        }
        way->copy.rounded_to = *way->roundings.begin();
      }
      tensor.copies.push_back(std::move(way->copy));
    }
    tensor.type = original.type;
    tensor.sources = std::move(best.copy.sources);
    tensor.sections.resize(original.type.shape.ndim());
    tensor.rule = best.rule;
    tensor.pieces = std::move(best.copy.pieces);
  }

  LoweredMapping forward_;
  LoweredMapping back_;
  std::vector<std::map<int, Way>> ways_;  // By original, then by use.
  std::set<std::string> missing_;
  MappingErrors errors_;
};

}  // namespace

absl::StatusOr<LoweredMapping> LowerReversed(const Mapping& mapping,
                                             const TensorTypes& originals,
                                             const TensorTypes& mapped) {
  SHARDKIT_ASSIGN_OR_RETURN(LoweredMapping forward,
                            LowerMapping(mapping, originals));
  return Reversal(std::move(forward), mapped).Run();
}

}  // namespace shardkit::internal
