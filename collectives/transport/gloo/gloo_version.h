#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_VERSION_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_VERSION_H_

#include <type_traits>

// Every Gloo calls itself 0.5.0, so these tell its versions apart by the
// methods of gloo::transport::tcp::Device.

namespace shardkit::internal {

// From commit 31b1f02 (2023-05-15), all of a rank's pairs share one port.
template <typename Device, typename = void>
inline constexpr bool kGlooSharesOnePort = false;
template <typename Device>
inline constexpr bool
    kGlooSharesOnePort<Device, std::void_t<decltype(&Device::isInitiator)>> =
        true;

// From commit 0799996 (2025-04-04), that port can be closed safely.
template <typename Device, typename = void>
inline constexpr bool kGlooCanStopListening = false;
template <typename Device>
inline constexpr bool
    kGlooCanStopListening<Device, std::void_t<decltype(&Device::shutdown)>> =
        true;

// In between, an unrelated connection to that port can abort the process.
template <typename Device>
inline constexpr bool kGlooAbortsOnStrayConnections =
    kGlooSharesOnePort<Device> && !kGlooCanStopListening<Device>;

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_VERSION_H_
