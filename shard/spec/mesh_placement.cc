#include "shardkit/shard/spec/mesh_placement.h"

#include <ostream>
#include <string>
#include <variant>

#include "absl/strings/str_cat.h"
#include "shardkit/shard/spec/join_strings.h"

namespace shardkit {

std::string Replicate::ToString() const { return "Replicate"; }

std::string Section::ToString() const {
  std::string text = absl::StrCat(size);
  if (unit != 1) absl::StrAppend(&text, " in units of ", unit);
  if (subunit != 0) absl::StrAppend(&text, " with subunits of ", subunit);
  return text;
}

std::string Shard::ToString() const {
  std::string text = absl::StrCat("Shard(", dim);
  if (unit != 1) absl::StrAppend(&text, ", unit=", unit);
  if (!sections.empty()) {
    absl::StrAppend(&text, ", sections=[", internal::JoinStrings(sections),
                    "]");
  }
  if (replicate_units) text += ", replicate_units";
  if (balanced) text += ", balanced";
  return text + ")";
}

std::string StridedShard::ToString() const {
  return absl::StrCat("StridedShard(", dim, ", split_factor=", split_factor,
                      ")");
}

std::string Partial::ToString() const {
  return absl::StrCat("Partial(", ReduceOpName(op), ")");
}

std::string ToString(const MeshPlacement& placement) {
  return std::visit([](const auto& p) { return p.ToString(); }, placement);
}

bool operator==(const Replicate&, const Replicate&) { return true; }
bool operator==(const Section& a, const Section& b) {
  return a.size == b.size && a.unit == b.unit && a.subunit == b.subunit;
}
bool operator==(const Shard& a, const Shard& b) {
  return a.dim == b.dim && a.unit == b.unit && a.sections == b.sections &&
         a.replicate_units == b.replicate_units && a.balanced == b.balanced;
}
bool operator==(const StridedShard& a, const StridedShard& b) {
  return a.dim == b.dim && a.split_factor == b.split_factor;
}
bool operator==(const Partial& a, const Partial& b) { return a.op == b.op; }

bool operator!=(const Replicate& a, const Replicate& b) { return !(a == b); }
bool operator!=(const Section& a, const Section& b) { return !(a == b); }
bool operator!=(const Shard& a, const Shard& b) { return !(a == b); }
bool operator!=(const StridedShard& a, const StridedShard& b) {
  return !(a == b);
}
bool operator!=(const Partial& a, const Partial& b) { return !(a == b); }

std::ostream& operator<<(std::ostream& out, const Section& section) {
  return out << section.ToString();
}

std::ostream& operator<<(std::ostream& out, const MeshPlacement& placement) {
  return out << ToString(placement);
}

}  // namespace shardkit
