#ifndef SHARDKIT_COLLECTIVES_ENGINE_ACCUMULATOR_H_
#define SHARDKIT_COLLECTIVES_ENGINE_ACCUMULATOR_H_

#include <cstddef>

#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/transport/scratch.h"
#include "shardkit/collectives/transport/tensor_access.h"

namespace shardkit::internal {

// Takes the messages of one remote member of a reduction's team, and folds each
// into a running result. The engine delivers all addends of one message in the
// order of the team before any of the next, so the result does not depend on
// timing. The last addend writes it.
class AddendWriter final : public StreamWriter {
 public:
  // What the writers of one team have in common.
  struct Shared {
    const Reduction* reduction;
    const Stage::Incoming* incoming;
    int rank;
    StreamReader* own;  // Null if this rank is not in the team.
    StreamWriter* result;
    // Holds the running result between addends. Teams share it.
    Accumulators* running;
  };

  // `loans` are for a route that needs memory to receive an addend into.
  AddendWriter(const Shared& shared, int position, ScratchSlots& loans)
      : shared_(shared), position_(position), loans_(&loans) {}

  void Expect(const Stream& stream, const Message& first) override;
  void Write(const Stream& stream, const Message& message,
             const std::byte* addend) override;
  std::byte* Lend(const Stream&, const Message&) override {
    return loans_->Take();
  }
  void Accept(const Stream& stream, const Message& message,
              const std::byte* addend) override {
    Write(stream, message, addend);
    loans_->GiveBack();
  }

 private:
  // Holds the first addend until the second comes, or this rank's if strided.
  std::byte* kept() const { return shared_.running->Slot(0); }
  // Holds a result on its way to a strided tensor.
  std::byte* packed() const { return shared_.running->Slot(1); }
  // Two slots, since F16 and BF16 accumulate in F32.
  std::byte* sums() const { return shared_.running->Slot(2); }

  bool IsOwn(int position) const;

  // Where the results of a message of addends go.
  const Stream& ResultStream() const;
  Message ResultMessage(const Message& addends) const;

  template <typename Use>
  void WithOwnAddend(const Message& message, Use use);

  // Combines `so_far` with the addend of `position`, which is at least 1.
  void Fold(const Message& message, const std::byte* so_far, int position,
            const std::byte* addend);

  Shared shared_;
  int position_;
  ScratchSlots* loans_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_ENGINE_ACCUMULATOR_H_
