#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_CATALOG_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_CATALOG_H_

#include "shardkit/shard/checkpoint/catalog/catalog.h"  // IWYU pragma: export

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_CATALOG_H_
