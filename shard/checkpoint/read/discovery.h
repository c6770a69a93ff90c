#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_DISCOVERY_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_DISCOVERY_H_

#include "shardkit/shard/checkpoint/catalog/discovery.h"  // IWYU pragma: export

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_DISCOVERY_H_
