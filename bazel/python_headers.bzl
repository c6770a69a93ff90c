"""A repository rule for the headers that the Python extension includes."""

_BUILD = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "python_headers",
    hdrs = glob(["include/**"], allow_empty = True),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _python_headers_impl(ctx):
    python = ctx.os.environ.get("SHARDKIT_PYTHON_INCLUDE")
    pybind11 = ctx.os.environ.get("SHARDKIT_PYBIND11_INCLUDE")
    if python and pybind11:
        for entry in ctx.path(python).readdir():
            if entry.basename != "pybind11":
                ctx.symlink(entry, "include/" + entry.basename)
        ctx.symlink(pybind11 + "/pybind11", "include/pybind11")
    ctx.file("BUILD.bazel", _BUILD, executable = False)

python_headers = repository_rule(
    doc = """Python's headers and pybind11's, from the folders that setup.py names.

It is empty in any other build, which therefore needs neither.""",
    implementation = _python_headers_impl,
    environ = ["SHARDKIT_PYBIND11_INCLUDE", "SHARDKIT_PYTHON_INCLUDE"],
)
