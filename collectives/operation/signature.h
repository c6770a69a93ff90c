#ifndef SHARDKIT_COLLECTIVES_OPERATION_SIGNATURE_H_
#define SHARDKIT_COLLECTIVES_OPERATION_SIGNATURE_H_

#include <array>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace shardkit::internal {

// A hash that, unlike absl::Hash, is the same in every process. It guards
// against mistakes, not against an adversary.
using Digest = std::array<uint64_t, 2>;

// The facts about a call that must be equal on all ranks. A call normally needs
// only their digest. After a mismatch it states them again, as text.
class Signature {
 public:
  enum class Mode : uint8_t { kDigest, kText };

  explicit Signature(Mode mode = Mode::kDigest) : mode_(mode) {}

  // `what` completes the phrase "ranks disagree on ...".
  void Add(absl::string_view what, absl::string_view value);
  void Add(absl::string_view what, int64_t value);
  void Add(absl::string_view what, absl::Span<const int64_t> values);

  // Until the next call of this, facts concern `subject`, such as "tensor 'w'".
  void SetSubject(absl::string_view subject);

  // For a fact whose text is costly: Mix it, and Explain it if wants_text().
  void Mix(uint64_t word) {
    digest_[0] = Scramble(digest_[0] ^ word, 0x9e3779b97f4a7c15) + 1;
    digest_[1] = Scramble(digest_[1] + word, 0xd6e8feb86659fd93) + 1;
  }
  void Mix(absl::Span<const int64_t> words);
  void Mix(absl::string_view text);
  bool wants_text() const { return mode_ == Mode::kText; }
  void Explain(absl::string_view what, absl::string_view value);

  // For a fact that only the two ends of one transfer know, such as the type of
  // a piece. Each end passes its own version. Equal ones cancel, so the ends
  // agree everywhere if the exclusive or of all ranks' pairs() is 0.
  void AddPair(Signature&& fact) {
    // Without more mixing, one mistake made in two transfers might cancel too.
    for (int round = 0; round < 3; ++round) fact.Mix(fact.digest_[1]);
    pairs_ ^= fact.digest_[0];
  }
  uint64_t pairs() const { return pairs_; }

  Digest digest() const { return digest_; }
  const std::string& text() const { return text_; }

 private:
  // A bijection that spreads each input bit over the word.
  static uint64_t Scramble(uint64_t x, uint64_t odd) {
    x = (x ^ (x >> 32)) * odd;
    return x ^ (x >> 29);
  }

  Mode mode_;
  Digest digest_ = {0x243f6a8885a308d3, 0x13198a2e03707344};
  uint64_t pairs_ = 0;
  std::string subject_;
  std::string text_;
};

using Describe = absl::FunctionRef<void(Signature&)>;

// Puts the first difference between two ranks' Signature::text() into words.
std::string FirstDifference(int rank_a, absl::string_view text_a, int rank_b,
                            absl::string_view text_b);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPERATION_SIGNATURE_H_
