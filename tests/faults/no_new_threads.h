#ifndef SHARDKIT_TESTS_FAULTS_NO_NEW_THREADS_H_
#define SHARDKIT_TESTS_FAULTS_NO_NEW_THREADS_H_

#include <pthread.h>

#include <cstddef>

#include "gtest/gtest.h"

namespace shardkit {

// Until it is destroyed, new threads ask for more stack than there can be.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&before_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, size_t{1} << 60);
    EXPECT_EQ(pthread_setattr_default_np(&huge), 0);
    pthread_attr_destroy(&huge);
  }
  ~NoNewThreads() {
    pthread_setattr_default_np(&before_);
    pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_;
};

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_FAULTS_NO_NEW_THREADS_H_
