#include "shardkit/tensor/kernels/aliasing.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace shardkit::internal {
namespace {

// Positions are in bits, to cover packed dtypes, and so need more than 64.
__extension__ using Bits = __int128;

// Any multiple of `step` from 0 to `count` times.
struct Term {
  Bits step;
  Bits count;
};
using Terms = absl::InlinedVector<Term, 10>;

// Adds the terms whose sums are the positions of the array's bits, and returns
// the largest such sum.
Bits AddTerms(const StridedArray& array, Terms& terms) {
  Bits reach = 0;
  const auto add = [&](Bits step, Bits count) {
    if (step == 0 || count == 0) return;
    reach += step * count;
    auto* const place =
        std::find_if(terms.begin(), terms.end(),
                     [&](const Term& t) { return t.step <= step; });
    if (place != terms.end() && place->step == step) {
      place->count += count;
    } else {
      terms.insert(place, {step, count});
    }
  };
  const Bits bits = BitWidth(array.dtype());
  for (int dim = 0; dim < array.ndim(); ++dim) {
    add(array.strides()[dim] * bits, array.shape()[dim] - 1);
  }
  add(1, bits - 1);
  return reach;
}

// Whether `terms`, largest step first and at most `reach` together, can add up
// to `target`. Gives up, with true, after `budget` tries.
bool MaySumTo(absl::Span<const Term> terms, Bits reach, Bits target,
              int& budget) {
  if (target < 0 || target > reach) return false;
  if (terms.empty()) return true;
  const Term term = terms[0];
  const Bits rest = reach - term.step * term.count;
  for (Bits n = std::min(term.count, target / term.step);
       n >= 0 && target - n * term.step <= rest; --n) {
    --budget;
    if (budget < 0 ||
        MaySumTo(terms.subspan(1), rest, target - n * term.step, budget)) {
      return true;
    }
  }
  return false;
}

Bits Address(const StridedArray& array) {
  return Bits{reinterpret_cast<uintptr_t>(array.data())} * 8;
}

}  // namespace

bool MayAliasItself(const StridedArray& array) {
  if (array.is_contiguous()) return false;
  absl::InlinedVector<std::pair<int64_t, int64_t>, 4> dims;
  for (int dim = 0; dim < array.ndim(); ++dim) {
    const int64_t size = array.shape()[dim];
    if (size > 1) dims.emplace_back(array.strides()[dim], size);
  }
  std::sort(dims.begin(), dims.end());
  int64_t extent = 1;
  for (const auto& [stride, size] : dims) {
    if (stride < extent) return true;
    extent += (size - 1) * stride;
  }
  return false;
}

bool MayShareMemory(const StridedArray& a, const StridedArray& b) {
  if (a.num_elements() == 0 || b.num_elements() == 0) return false;
  // They meet if a step forward from a's first bit and a step back from b's
  // last bit together span the distance between those bits. For boxes of one
  // tensor each term leaves at most two choices.
  Terms terms;
  const Bits reach_a = AddTerms(a, terms);
  const Bits reach_b = AddTerms(b, terms);
  int budget = 4096;
  return MaySumTo(terms, reach_a + reach_b, Address(b) + reach_b - Address(a),
                  budget);
}

}  // namespace shardkit::internal
