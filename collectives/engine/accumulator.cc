#include "shardkit/collectives/engine/accumulator.h"

#include <vector>

namespace shardkit::internal {

bool AddendWriter::IsOwn(int position) const {
  const std::vector<int>& team = shared_.incoming->team;
  return position < static_cast<int>(team.size()) &&
         team[position] == shared_.rank;
}

const Stream& AddendWriter::ResultStream() const {
  return shared_.reduction->reducer.widens() ? shared_.incoming->wide
                                             : shared_.incoming->stream;
}

Stream::Message AddendWriter::ResultMessage(const Message& addends) const {
  if (!shared_.reduction->reducer.widens()) return addends;
  return {addends.range, 2 * addends.offset, 2 * addends.size};
}

void AddendWriter::Expect(const Stream&, const Message& first) {
  const int first_remote = IsOwn(0) ? 1 : 0;
  if (position_ != first_remote) return;
  shared_.result->Expect(ResultStream(), ResultMessage(first));
  if (shared_.own != nullptr) shared_.own->Expect(shared_.incoming->own, first);
}

template <typename Use>
void AddendWriter::WithOwnAddend(const Message& message, Use use) {
  const Stream& own = shared_.incoming->own;
  if (const std::byte* const loan = shared_.own->Lend(own, message)) {
    use(loan);
    shared_.own->Reclaim(loan);
  } else {
    shared_.own->Read(own, message, kept());
    use(kept());
  }
}

void AddendWriter::Write(const Stream&, const Message& message,
                         const std::byte* addend) {
  if (position_ == 1 && IsOwn(0)) {
    WithOwnAddend(message,
                  [&](const std::byte* own) { Fold(message, own, 1, addend); });
  } else if (position_ > 0) {
    Fold(message, position_ == 1 ? kept() : sums(), position_, addend);
  } else if (!IsOwn(1)) {
    shared_.running->Copy(addend, kept(), message.size);
  }
  if (!IsOwn(position_ + 1)) return;
  WithOwnAddend(message, [&](const std::byte* own) {
    Fold(message, position_ == 0 ? addend : sums(), position_ + 1, own);
  });
}

void AddendWriter::Fold(const Message& message, const std::byte* so_far,
                        int position, const std::byte* addend) {
  const Reducer& reducer = shared_.reduction->reducer;
  const Stream& result = ResultStream();
  const Message place = ResultMessage(message);
  const bool last =
      position + 1 == static_cast<int>(shared_.incoming->team.size());
  std::byte* const loan = last ? shared_.result->Lend(result, place) : nullptr;
  std::byte* const out = loan != nullptr             ? loan
                         : last && !reducer.widens() ? packed()
                                                     : sums();
  shared_.running->Step(*shared_.reduction, so_far, addend, out,
                        message.size / reducer.element_bytes(),
                        /*first=*/position == 1, last);
  if (loan != nullptr) {
    shared_.result->Accept(result, place, loan);
  } else if (last) {
    shared_.result->Write(result, place, out);
  }
}

}  // namespace shardkit::internal
