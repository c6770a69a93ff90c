#include "shardkit/shard/sync/bridge/side.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/shard/internal/agree.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit::internal {
namespace {

void AddDevices(const std::vector<Tensor>& locals, std::set<int>& devices) {
  for (const Tensor& local : locals) {
    if (local.device().is_cuda() && local.num_elements() > 0)
      devices.insert(local.device().index());
  }
}

bool SameMemory(const std::vector<Tensor>& one,
                const std::vector<Tensor>& other) {
  return std::equal(one.begin(), one.end(), other.begin(), other.end(),
                    [](const Tensor& a, const Tensor& b) {
                      return a.num_elements() == 0 || SameView(a, b);
                    });
}

absl::Status AddTensor(Side& side, const std::string& name,
                       const DistributedTensor& tensor) {
  SHARDKIT_RETURN_IF_ERROR(
      CheckRanks(tensor.layout(), side.group.communicator()));
  SHARDKIT_RETURN_IF_ERROR(CheckLocals(tensor, side.group.global_rank()));
  side.manifest.push_back({name, tensor.dtype(), tensor.layout(),
                           static_cast<int>(side.manifest.size())});
  side.locals.push_back(tensor.local_tensors());
  AddDevices(tensor.local_tensors(), side.devices);
  return absl::OkStatus();
}

constexpr int32_t kNoOpinion = std::numeric_limits<int32_t>::min();

// For each tensor, the first that this rank finds it tied to, and the negative
// of that. A rank that holds none of its elements cannot tell.
std::vector<int32_t> OpinionsOnTies(const Side& side) {
  std::vector<int32_t> opinions;
  std::map<const std::byte*, int> first_at;
  for (int i = 0; i < static_cast<int>(side.manifest.size()); ++i) {
    const std::vector<Tensor>& locals = side.locals[i];
    const auto filled = std::find_if(
        locals.begin(), locals.end(),
        [](const Tensor& local) { return local.num_elements() > 0; });
    if (filled == locals.end()) {
      opinions.insert(opinions.end(), 2, kNoOpinion);
      continue;
    }
    const int first = first_at.try_emplace(filled->data(), i).first->second;
    const bool tied = side.manifest[first].layout == side.manifest[i].layout &&
                      SameMemory(locals, side.locals[first]);
    opinions.push_back(tied ? first : i);
    opinions.push_back(-opinions.back());
  }
  return opinions;
}

}  // namespace

absl::StatusOr<Side> Side::Create(const ProcessGroup& parent,
                                  absl::string_view operation,
                                  const std::string& address,
                                  const DistributedDictView& tensors) {
  const auto own = parent.Subgroup(parent.ranks());
  SHARDKIT_RETURN_IF_ERROR(own.status());
  Side side{own->value()};
  std::vector<int32_t> ties;
  const auto take = [&] {
    side.group.SetName(parent.name() + "/sync");
    SHARDKIT_ASSIGN_OR_RETURN(side.endpoint, Endpoint::Parse(address));
    for (const auto& [name, tensor] : tensors.entries()) {
      SHARDKIT_RETURN_IF_ERROR(
          AboutTensor(*name, AddTensor(side, *name, *tensor)));
    }
    ties = OpinionsOnTies(side);
    return absl::OkStatus();
  };
  const auto describe = [&](Signature& signature) {
    signature.Add("the port", side.endpoint.port);
    for (const ListedTensor& tensor : side.manifest) {
      signature.SetSubject("");
      signature.Add("the next tensor's name", tensor.name);
      if (signature.wants_text())
        signature.SetSubject(TensorLabel(tensor.name));
      signature.Add("the dtype", DTypeName(tensor.dtype));
      signature.Add("the shape", tensor.layout.shape().dims());
      DescribeLayout(signature, "the layout", tensor.layout);
    }
    signature.SetSubject("");
    signature.Add("the tensors", "no more");
  };
  SHARDKIT_RETURN_IF_ERROR(DoAndAgree(parent, operation, take, describe));
  SHARDKIT_RETURN_IF_ERROR(
      side.Greatest(operation, absl::OkStatus(), absl::MakeSpan(ties)));
  for (size_t i = 0; i < side.manifest.size(); ++i) {
    if (ties[2 * i] != kNoOpinion && ties[2 * i] == -ties[2 * i + 1])
      side.manifest[i].first_name = ties[2 * i];
  }
  return side;
}

absl::StatusOr<int> Side::Find(const std::string& name) const {
  const auto found = std::partition_point(
      manifest.begin(), manifest.end(),
      [&](const ListedTensor& tensor) { return tensor.name < name; });
  if (found != manifest.end() && found->name == name)
    return static_cast<int>(found - manifest.begin());
  return Invalid(Quote(name), " is not one of the publisher's tensors");
}

absl::Status Side::Replace(
    const std::map<std::string, std::vector<Tensor>>& others) {
  std::vector<std::vector<Tensor>> replaced = locals;
  for (const auto& [name, tensors] : others) {
    SHARDKIT_ASSIGN_OR_RETURN(const int index, Find(name));
    replaced[index] = tensors;
  }
  std::set<int> used;
  for (size_t i = 0; i < manifest.size(); ++i) {
    AddDevices(replaced[i], used);
    const int first = manifest[i].first_name;
    if (SameMemory(replaced[i], replaced[first])) continue;
    return Invalid(Quote(manifest[first].name), " and ",
                   Quote(manifest[i].name),
                   " are no longer one tensor; make a new publisher");
  }
  locals = std::move(replaced);
  devices = std::move(used);
  ++replacements;
  return absl::OkStatus();
}

absl::Status Side::Greatest(absl::string_view operation,
                            const absl::Status& own,
                            absl::Span<int32_t> numbers) const {
  SHARDKIT_RETURN_IF_ERROR(DoAndAgree(group, operation, [&] { return own; }));
  return group.AllReduce(
      *TensorView::Create(numbers.data(), DType::kI32,
                          {static_cast<int64_t>(numbers.size())}),
      ReduceOp::kMax);
}

absl::StatusOr<std::string> Side::FromLeader(
    absl::string_view operation,
    const absl::StatusOr<std::string>& text) const {
  SHARDKIT_ASSIGN_OR_RETURN(
      std::vector<std::string> all,
      ShareMetadata(group, operation, text, [](Signature&) {}));
  return std::move(all.front());
}

}  // namespace shardkit::internal
