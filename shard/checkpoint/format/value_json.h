#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_VALUE_JSON_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_VALUE_JSON_H_

#include <string>

#include "shardkit/shard/checkpoint/plain_value.h"

namespace shardkit::internal {

// A value as JSON on one line, with tuples as arrays and strings as QuoteJson
// writes them. What JSON lacks becomes an object: {"bytes": "00ff"}, and
// {"float": "nan"} or the same with "inf" or "-inf".
std::string ValueToJson(const PlainValue& value);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_VALUE_JSON_H_
