#ifndef SHARDKIT_COLLECTIVES_OPERATION_OPERATION_H_
#define SHARDKIT_COLLECTIVES_OPERATION_OPERATION_H_

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/call_label.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/operation/argument_list.h"
#include "shardkit/collectives/operation/signature.h"

namespace shardkit::internal {

// A few numbers that one of two ranks sends the other with its vote.
struct Note {
  static constexpr int kMaxWords = 66;

  int size = 0;
  std::array<int64_t, kMaxWords> words;
};

// What one call does on one rank. It is the only part that differs between an
// all-reduce, a plan and a save; Communicator runs any of them in the same way.
class Operation {
 public:
  // `name` is for messages, and must outlive this. `partner` is set for a call
  // between just this rank and that one, and `sends` says which end this is.
  explicit Operation(absl::string_view name, std::optional<int> partner = {},
                     bool sends = false)
      : name_(name), partner_(partner), sends_(sends) {}
  virtual ~Operation() = default;

  absl::string_view name() const { return name_; }
  std::optional<int> partner() const { return partner_; }
  bool sends() const { return sends_; }
  // That of the thread which made this object.
  const Label& label() const { return label_; }

  // Checks the arguments, allocates any results, and lists this rank's
  // transfers. An error or an exception reaches every rank.
  virtual absl::Status Build(Exchange& exchange) = 0;

  // Lists all that Build, Describe and WriteNote depend on, besides the group
  // and the name, which must be a literal. A plain call with the same list as a
  // recent one then skips all three. Returns false if they must always run, as
  // when Build allocates results or leaves anything in this object.
  virtual bool ListArguments(ArgumentList& /*list*/) const { return false; }

  // After Build has succeeded: states what ranks must agree on for their
  // transfers to match.
  virtual void Describe(Signature& signature) const = 0;

  // After Build has succeeded: fills in a note for the partner, if it has one.
  virtual void WriteNote(Note& /*note*/) const {}

  // Called on every rank in place of the transfers, if the two ends of some
  // Signature::AddPair differ. It may make further calls, and its result is the
  // call's. `note` is the partner's.
  virtual absl::Status Reconcile(const Note& /*note*/) {
    return absl::InternalError("the two ends of a transfer differ");
  }

  // Called on every rank after the transfers have succeeded. It may make
  // further calls, and its result is the call's.
  virtual absl::Status Continue() { return absl::OkStatus(); }

 private:
  absl::string_view name_;
  std::optional<int> partner_;
  bool sends_;
  Label label_ = Label::Current();
};

// Takes the place of an operation that this rank cannot run, so that `problem`
// reaches the other ranks.
class FailedOperation final : public Operation {
 public:
  FailedOperation(absl::string_view name, std::optional<int> partner,
                  bool sends, absl::Status problem)
      : Operation(name, partner, sends), problem_(std::move(problem)) {}
  FailedOperation(const Operation& kind, absl::Status problem)
      : FailedOperation(kind.name(), kind.partner(), kind.sends(),
                        std::move(problem)) {}

  absl::Status Build(Exchange&) override { return problem_; }
  void Describe(Signature&) const override {}

 private:
  absl::Status problem_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPERATION_OPERATION_H_
