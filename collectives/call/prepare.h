#ifndef SHARDKIT_COLLECTIVES_CALL_PREPARE_H_
#define SHARDKIT_COLLECTIVES_CALL_PREPARE_H_

#include <memory>
#include <new>
#include <tuple>
#include <utility>

#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/operation/operation.h"
#include "shardkit/collectives/prepared_call.h"

namespace shardkit::internal {

// An operation together with the arguments that it refers to.
template <typename Base, typename... Arguments>
class WithArguments final : private std::tuple<Arguments...>, public Base {
 public:
  template <typename Make>
  explicit WithArguments(Make make, const Arguments&... arguments)
      : std::tuple<Arguments...>(arguments...),
        Base(std::apply(make, static_cast<std::tuple<Arguments...>&>(*this))) {}
};

// The prepared twin of `group.Run(make(group, arguments...))`. `make` returns
// an Operation that may refer to its arguments, and must not allocate.
template <typename Make, typename... Arguments>
PreparedCall PrepareCall(Communicator& group, Make make,
                         const Arguments&... arguments) {
  const auto bound = [&](const Arguments&... given) {
    return make(group, given...);
  };
  const auto borrowing = bound(arguments...);
  using Owning = WithArguments<decltype(bound(arguments...)), Arguments...>;
  std::unique_ptr<Operation> owning;
  try {
    owning = std::make_unique<Owning>(bound, arguments...);
  } catch (const std::bad_alloc&) {
    owning = nullptr;  // Run tells every rank.
  }
  return PreparedCall(group.shared_from_this(), borrowing, std::move(owning));
}

// A `make` that calls T's constructor.
template <typename T>
inline constexpr auto kMake =
    [](Communicator& group, const auto&... arguments) {
      return T(group, arguments...);
    };

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_PREPARE_H_
