// Process groups and their calls.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "python/native/bindings.h"
#include "python/native/calling.h"
#include "python/native/casters.h"
#include "python/native/python_store.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/operation/label.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/record/group_record.h"

namespace shardkit::python {
namespace {

namespace py = pybind11;

using Views = std::vector<TensorView>;

// Takes the place of a call whose arguments Python has refused, so that the
// other ranks get the error.
class Refusal : public internal::Operation {
 public:
  Refusal(const internal::Communicator&, const std::string& reason,
          std::optional<int> partner, bool sends)
      : Operation("Call", partner, sends), reason_(reason) {}

  absl::Status Build(internal::Exchange&) override {
    return absl::InvalidArgumentError(reason_);
  }
  void Describe(internal::Signature&) const override {}

 private:
  const std::string& reason_;
};

ProcessGroup Form(const py::object& python_store, const std::string& address,
                  int rank, int size, const std::string& name, double timeout) {
  GroupOptions options;
  options.name = name;
  options.setup_timeout = options.arrival_timeout = absl::Seconds(timeout);
  options.progress_timeout =
      std::min(options.progress_timeout, options.arrival_timeout);
  PythonStore store(python_store, address);
  try {
    ProcessGroup group = Blocking([&] {
      return ProcessGroup::Create(store, GlobalRank(rank), size, options);
    });
    store.RethrowInterrupt();
    return group;
  } catch (const py::error_already_set&) {
    store.RethrowInterrupt();
    throw;
  }
}

// The same ranks with calls of their own, which needs no communication. The
// library counts its own subgroups up from 0, so this has the top bit set.
ProcessGroup Twin(const ProcessGroup& group) {
  const internal::Communicator& parent = group.communicator();
  return ProcessGroup(parent.Subgroup(parent.members(), uint64_t{1} << 63,
                                      parent.name() + "/tagged"));
}

template <typename List>
std::vector<List> Lists(const std::vector<Views>& lists) {
  return std::vector<List>(lists.begin(), lists.end());
}

void BindPreparing(py::class_<ProcessGroup>& group) {
  using Group = const ProcessGroup&;
  using View = const TensorView&;
  group.def("barrier", &ProcessGroup::PrepareBarrier)
      .def("broadcast",
           [](Group self, View tensor, int root) {
             return self.PrepareBroadcast(tensor, GroupRank(root));
           })
      .def("scatter",
           [](Group self, const Views& pieces, View out, int root) {
             return self.PrepareScatter(pieces, out, GroupRank(root));
           })
      .def("gather",
           [](Group self, View piece, const Views& out, int root) {
             return self.PrepareGather(piece, out, GroupRank(root));
           })
      .def("all_to_all",
           [](Group self, const Views& pieces, const Views& out) {
             return self.PrepareAllToAll(pieces, out);
           })
      .def("all_gather",
           [](Group self, const Views& pieces, const std::vector<Views>& out) {
             return pieces.size() == 1 && out.size() == 1
                        ? self.PrepareAllGather(pieces[0], out[0])
                        : self.PrepareAllGatherMany(pieces,
                                                    Lists<TensorViews>(out));
           })
      .def("reduce_scatter",
           [](Group self, const std::vector<Views>& pieces, const Views& out,
              ReduceOp op) {
             return pieces.size() == 1 && out.size() == 1
                        ? self.PrepareReduceScatter(pieces[0], out[0], op)
                        : self.PrepareReduceScatterMany(
                              Lists<ConstTensorViews>(pieces), out, op);
           })
      .def("all_reduce",
           [](Group self, const Views& tensors, ReduceOp op) {
             return tensors.size() == 1
                        ? self.PrepareAllReduce(tensors[0], op)
                        : self.PrepareAllReduceMany(tensors, op);
           })
      .def("send",
           [](Group self, View tensor, int to) {
             return self.PrepareSend(tensor, GroupRank(to));
           })
      .def("receive",
           [](Group self, View out, int from) {
             return self.PrepareReceive(out, GroupRank(from));
           })
      .def("refusal", [](Group self, const std::string& reason,
                         std::optional<int> partner, bool sends) {
        return internal::PrepareCall(self.communicator(),
                                     internal::kMake<Refusal>, reason, partner,
                                     sends);
      });
}

}  // namespace

void BindGroups(py::module_& module) {
  // Dropping a Work waits for it, and dropping a group joins its threads.
  const py::release_gil_before_calling_cpp_dtor may_wait;
  const py::call_guard<py::gil_scoped_release> without_gil;

  module.def("set_stream_source", &CallerStreams::SetSource);

  // Returns the label that it replaces, for `restore`.
  py::class_<internal::Label>(module, "Label")
      .def_static("set",
                  [](const std::string& text) {
                    return std::exchange(internal::Label::Current(),
                                         internal::LabelOf(text));
                  })
      .def("restore", [](const internal::Label& self) {
        internal::Label::Current() = self;
      });

  py::class_<Work>(module, "Work", may_wait)
      .def("is_done", &Work::IsDone)
      .def(
          "wait_for",
          [](const Work& self, double seconds) {
            return self.WaitFor(absl::Seconds(seconds));
          },
          without_gil)
      .def("wait",
           [](const Work& self) { Blocking([&] { return self.Wait(); }); });

  py::class_<PreparedCall>(module, "Call")
      .def("start",
           [](const PreparedCall& self) {
             return Starting([&] { return self.Start(); });
           })
      .def("run", [](const PreparedCall& self) {
        Blocking([&] { return self.Run(); });
      });

  py::class_<ProcessGroup> group(module, "Group", may_wait);
  group.def(py::init(&Form))
      .def("twin", &Twin)
      .def("set_name", &ProcessGroup::SetName)
      .def("show_ranks_as",
           [](const ProcessGroup& self, std::vector<int> ranks) {
             self.communicator().record().ShowRanksAs(std::move(ranks));
           })
      .def("size", &ProcessGroup::size)
      .def("rank", [](const ProcessGroup& self) { return self.rank().value(); })
      .def("check", [](const ProcessGroup& self) { OrRaise(self.status()); })
      .def(
          "abort",
          [](const ProcessGroup& self, const std::string& reason) {
            self.Abort(reason);
          },
          without_gil);
  BindPreparing(group);
}

}  // namespace shardkit::python
