workspace(name = "shardkit")

load("//bazel:deps.bzl", "shardkit_dependencies")
load("//bazel:python_headers.bzl", "python_headers")
load("//third_party:stand_ins.bzl", "offline_stand_ins")

offline_stand_ins()

shardkit_dependencies()

python_headers(name = "python_headers")
