#ifndef SHARDKIT_BASE_ENVIRONMENT_H_
#define SHARDKIT_BASE_ENVIRONMENT_H_

#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <string>

namespace shardkit::internal {

// `otherwise` stands in for a variable that is unset or empty.
inline const char* EnvironmentVariable(const char* name,
                                       const char* otherwise = "") {
  const char* const value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

inline std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, sizeof(name) - 1);
  return name;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_ENVIRONMENT_H_
