#ifndef SHARDKIT_EXAMPLES_INSTALLED_SUM_RANKS_H_
#define SHARDKIT_EXAMPLES_INSTALLED_SUM_RANKS_H_

// Starts `ranks` processes, which each print the sum of their numbers, counted
// from 1. Returns 0 on success. It has C linkage for a program that loads it as
// a plug-in.
extern "C" int SumRanks(int ranks);

#endif  // SHARDKIT_EXAMPLES_INSTALLED_SUM_RANKS_H_
