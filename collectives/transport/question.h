#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_QUESTION_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_QUESTION_H_

#include <array>
#include <cstdint>

namespace shardkit::internal {

// A few numbers for a rank that may be computing, or waiting in any call. An
// answer takes milliseconds, so this is for rare events.
struct Question {
  using Words = std::array<uint64_t, 5>;

  int peer = 0;  // A global rank.
  Words words = {};
  uint64_t answer = 0;  // It stays 0 if the peer or its respondent has gone.
};

// Answers the questions to one group, on a thread of the transport.
class Respondent {
 public:
  // `asker` is a global rank. This must not block, throw or use the transport.
  virtual uint64_t Respond(int asker, const Question::Words& words) = 0;

 protected:
  ~Respondent() = default;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_QUESTION_H_
