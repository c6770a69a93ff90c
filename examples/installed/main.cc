#include "sum_ranks.h"

int main() { return SumRanks(3); }
