#include "shardkit/collectives/ops/between_hosts.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/topology/relay.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {
namespace {

using Range = Relay::Range;

// Tensors as one run of the bytes that they have as `wire`.
class TensorRun {
 public:
  TensorRun(absl::Span<const StridedArray* const> tensors, DType wire) {
    for (const StridedArray* tensor : tensors) {
      wholes_.emplace_back(*tensor, wire);
      starts_.push_back(starts_.back() + wholes_.back().part.size());
    }
  }

  int64_t size() const { return starts_.back(); }

  // The parts of `range` that lie in each tensor.
  std::vector<ByteRange> Cut(Range range) const {
    std::vector<ByteRange> parts;
    size_t i = std::upper_bound(starts_.begin(), starts_.end(), range.begin) -
               starts_.begin() - 1;
    for (; range.size() > 0; ++i) {
      const int64_t end = std::min(range.end, starts_[i + 1]);
      parts.push_back(wholes_[i]);
      parts.back().part = {range.begin - starts_[i], end - starts_[i]};
      range.begin = end;
    }
    return parts;
  }

 private:
  std::vector<ByteRange> wholes_;
  std::vector<int64_t> starts_ = {0};
};

// Part `index` of `count`. Cuts lie a multiple of `unit` apart.
Range PartOfRange(Range whole, int64_t index, int64_t count, int64_t unit) {
  const int64_t step = whole.size() / count / unit * unit;
  return {whole.begin + index * step,
          index + 1 == count ? whole.end : whole.begin + (index + 1) * step};
}

// At most `most`, and none so small that its messages cost more than its bytes.
int CountStripes(const Communicator& group, int64_t bytes, size_t most) {
  return static_cast<int>(std::clamp<int64_t>(bytes / (2 * group.small_bytes()),
                                              1, static_cast<int64_t>(most)));
}

// Gives every rank each stripe, which source(stripe) has. It goes in parts to
// its gateways on the other hosts, which swap those, and then to their
// neighbours.
void Spread(const Communicator& group, const Hosts& hosts, const TensorRun& run,
            int stripes, absl::FunctionRef<Range(int)> range_of,
            absl::FunctionRef<int(int)> source_of, Exchange& exchange) {
  enum class Hop : uint8_t { kFromSource, kBetweenGateways, kWithinHost };
  const int self = group.rank();
  for (const Hop hop :
       {Hop::kFromSource, Hop::kBetweenGateways, Hop::kWithinHost}) {
    Stage& stage = exchange.AddStage();
    const auto move = [&](int from, int to, Range range) {
      if (from == to || (from != self && to != self)) return;
      for (const ByteRange& part : run.Cut(range)) {
        from == self ? stage.Send(to, part) : stage.Receive(from, part);
      }
    };
    for (int stripe = 0; stripe < stripes; ++stripe) {
      const Range range = range_of(stripe);
      const int source = source_of(stripe);
      const int home = hosts.Of(source);
      // The other hosts are the relay's receivers.
      const Relay relay = Relay::ForCopy(range.size(), hosts.count() - 1, 1);
      const auto gateway = [&](int64_t receiver) {
        return hosts.Gateway(
            static_cast<int>((home + 1 + receiver) % hosts.count()), stripe);
      };
      const auto part = [&](int64_t receiver) {
        const Range within = relay.PartOf(static_cast<int>(receiver));
        return Range{range.begin + within.begin, range.begin + within.end};
      };
      if (hop == Hop::kFromSource) {
        move(source, hosts.Gateway(home, stripe), range);
        for (int i = 0; i + 1 < hosts.count(); ++i)
          move(source, gateway(i), part(i));
      } else if (hop == Hop::kWithinHost) {
        for (const int peer : hosts.RanksOn(hosts.Of(self))) {
          if (peer != source)
            move(hosts.Gateway(hosts.Of(self), stripe), peer, range);
        }
      } else if (hosts.Of(self) != home) {
        const int own =
            (hosts.Of(self) - home - 1 + hosts.count()) % hosts.count();
        const Range clique = relay.CliqueOf(own);
        for (int64_t i = clique.begin; i < clique.end; ++i) {
          move(gateway(own), gateway(i), part(own));
          move(gateway(i), gateway(own), part(i));
        }
      }
    }
  }
}

// Passes a running result from each host to the next, and leaves the final one
// with the last host's gateways. A stripe goes in segments, so that all hosts
// work at once: in stage t, host h reduces segment t - h.
class ReductionChain {
 public:
  ReductionChain(const Communicator& group, const Hosts& hosts,
                 absl::Span<const StridedArray* const> in,
                 absl::Span<const StridedArray* const> out, DType sums)
      : group_(group),
        hosts_(hosts),
        host_(hosts.Of(group.rank())),
        element_bytes_(BitWidth(sums) / 8),
        addends_(in, sums),
        results_(out, sums) {
    size_t fewest = group.size();
    for (int host = 0; host < hosts.count(); ++host) {
      fewest = std::min(fewest, hosts.RanksOn(host).size());
    }
    stripes_ = CountStripes(group, addends_.size(), fewest);
    const int64_t longest = Stripe(stripes_ - 1, element_bytes_).size();
    const int64_t wanted =
        std::clamp(longest / (int64_t{4} * hosts.count()),
                   4 * group.small_bytes(), 64 * group.small_bytes());
    segment_bytes_ = wanted / kAlignment * kAlignment;
    segments_ = (longest + segment_bytes_ - 1) / segment_bytes_;
  }

  int stripes() const { return stripes_; }

  // In the bytes of a run whose elements have that size.
  Range Stripe(int stripe, int64_t bytes) const {
    const Range elements = PartOfRange({0, addends_.size() / element_bytes_},
                                       stripe, stripes_, kAlignment);
    return {elements.begin * bytes, elements.end * bytes};
  }

  absl::Status AddStages(const Reducer& reducer, int64_t divisor,
                         Exchange& exchange) {
    const bool is_last = host_ + 1 == hosts_.count();
    if (!is_last && IsGateway()) {
      SHARDKIT_ASSIGN_OR_RETURN(
          running_, Tensor::Empty(DType::kU8, {2 * segment_bytes_}));
      exchange.Own(std::make_shared<Tensor>(running_));
    }
    for (int64_t time = 0; time + 1 < segments_ + hosts_.count(); ++time) {
      Stage& stage = exchange.AddStage();
      stage.SetReduction({reducer, is_last ? divisor : 1});
      for (int stripe = 0; stripe < stripes_; ++stripe) {
        ReduceOnHost(stage, stripe, time - host_, is_last);
        if (!is_last) PassOn(stage, stripe, time - host_ - 1);
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kAlignment = 64;

  bool IsGateway() const {
    for (int stripe = 0; stripe < stripes_; ++stripe) {
      if (hosts_.Gateway(host_, stripe) == group_.rank()) return true;
    }
    return false;
  }

  Range Segment(int stripe, int64_t segment) const {
    const Range whole = Stripe(stripe, element_bytes_);
    const int64_t begin = whole.begin + segment * segment_bytes_;
    if (segment < 0 || begin >= whole.end) return {0, 0};
    return {begin, std::min(whole.end, begin + segment_bytes_)};
  }

  // Two segments take turns in `running_`: one is sent while the next is made.
  std::vector<ByteRange> Running(int stripe, int64_t segment) const {
    std::vector<ByteRange> parts = addends_.Cut(Segment(stripe, segment));
    if (host_ == 0 && hosts_.RanksOn(0).size() == 1) return parts;
    int64_t at = segment % 2 * segment_bytes_;
    for (ByteRange& part : parts) {
      part = ByteRange(running_, {at, at + part.part.size()});
      at = part.part.end;
    }
    return parts;
  }

  void ReduceOnHost(Stage& stage, int stripe, int64_t segment,
                    bool is_last) const {
    std::vector<int> team = hosts_.RanksOn(host_);
    if (host_ > 0) team.insert(team.begin(), hosts_.Gateway(host_ - 1, stripe));
    if (team.size() == 1) return;
    const int self = group_.rank();
    const int gateway = hosts_.Gateway(host_, stripe);
    const std::vector<ByteRange> own = addends_.Cut(Segment(stripe, segment));
    if (gateway != self) {
      const int position =
          static_cast<int>(team.size()) - 1 - (team.back() - self);
      for (const ByteRange& part : own)
        stage.Contribute(gateway, team.front(), position, part);
      return;
    }
    const std::vector<ByteRange> to =
        is_last ? results_.Cut(Segment(stripe, segment))
                : Running(stripe, segment);
    for (size_t i = 0; i < own.size(); ++i) stage.Reduce(team, own[i], to[i]);
  }

  void PassOn(Stage& stage, int stripe, int64_t segment) const {
    const int self = group_.rank();
    if (hosts_.Gateway(host_, stripe) != self) return;
    for (const ByteRange& part : Running(stripe, segment)) {
      stage.Contribute(hosts_.Gateway(host_ + 1, stripe), self, /*position=*/0,
                       part);
    }
  }

  const Communicator& group_;
  const Hosts& hosts_;
  const int host_;
  const int64_t element_bytes_;
  const TensorRun addends_;
  const TensorRun results_;
  int stripes_ = 0;
  int64_t segment_bytes_ = 0;
  int64_t segments_ = 0;
  Tensor running_;
};

}  // namespace

void BroadcastBetweenHosts(const Communicator& group, const Hosts& hosts,
                           const StridedArray& tensor, int root,
                           Exchange& exchange) {
  const TensorRun run({&tensor}, tensor.dtype());
  const int stripes =
      CountStripes(group, run.size(), group.size() / hosts.count());
  Spread(
      group, hosts, run, stripes,
      [&](int stripe) {
        return PartOfRange({0, run.size()}, stripe, stripes, 64);
      },
      [&](int) { return root; }, exchange);
}

absl::Status AllReduceBetweenHosts(const Communicator& group,
                                   const Hosts& hosts,
                                   absl::Span<const StridedArray* const> in,
                                   absl::Span<const StridedArray* const> out,
                                   ReduceOp op, Exchange& exchange) {
  const DType result = out.front()->dtype();
  SHARDKIT_ASSIGN_OR_RETURN(const Reducer given,
                            Reducer::Create(in.front()->dtype(), op, result));
  // Halves are widened as they leave their tensors, and rounded only at the
  // end.
  const bool halves = given.accumulator_bytes() > given.element_bytes();
  const DType sums = halves ? DType::kF32 : result;
  SHARDKIT_ASSIGN_OR_RETURN(const Reducer reducer, Reducer::Create(sums, op));
  ReductionChain chain(group, hosts, in, out, sums);
  SHARDKIT_RETURN_IF_ERROR(chain.AddStages(
      reducer, op == ReduceOp::kAvg ? group.size() : 1, exchange));
  Spread(
      group, hosts, TensorRun(out, result), chain.stripes(),
      [&](int stripe) { return chain.Stripe(stripe, BitWidth(result) / 8); },
      [&](int stripe) { return hosts.Gateway(hosts.count() - 1, stripe); },
      exchange);
  return absl::OkStatus();
}

}  // namespace shardkit::internal
