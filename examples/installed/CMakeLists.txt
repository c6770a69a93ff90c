# A program and a plug-in that use an installed Shardkit:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   build/sum_ranks

cmake_minimum_required(VERSION 3.16)
project(shardkit_consumer CXX)

find_package(shardkit 0.1 REQUIRED)

add_executable(sum_ranks main.cc sum_ranks.cc)
target_link_libraries(sum_ranks PRIVATE shardkit::shardkit)

add_library(plugin MODULE sum_ranks.cc)
target_link_libraries(plugin PRIVATE shardkit::shardkit)
