# The same program as in CMakeLists.txt, through pkg-config:
#
#   PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make && ./sum_ranks

sum_ranks: main.cc sum_ranks.cc sum_ranks.h
	$(CXX) -std=c++17 $(CXXFLAGS) -o $@ main.cc sum_ranks.cc \
	  $(shell pkg-config --cflags --libs shardkit)
