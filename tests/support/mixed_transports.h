#ifndef SHARDKIT_TESTS_SUPPORT_MIXED_TRANSPORTS_H_
#define SHARDKIT_TESTS_SUPPORT_MIXED_TRANSPORTS_H_

// With SHARDKIT_TEST_MIXED set, any three processes that a test forks in a row
// use both transports within one call. They are dealt in twos to a pair of
// hosts, which are network namespaces joined by a cable. Where those cannot be
// made, the test says so and limits every third process to TCP instead.

namespace shardkit {

// The interface by which the hosts reach each other, or null if there are none.
// GLOO_SOCKET_IFNAME names it too.
const char* InterfaceBetweenHosts();

// Moves this process to the first host, at whose address all can reach it.
void EnterFirstHost();
const char* AddressOfFirstHost();

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SUPPORT_MIXED_TRANSPORTS_H_
