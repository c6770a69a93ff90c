"""The C++ rules, with the settings that every Shardkit target shares."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":cxx_standard.bzl", "AT_LEAST_CXX17")

COPTS = AT_LEAST_CXX17 + ["-Wall", "-Wextra"]

# The copts of tests and their helpers, where optimising only slows the build.
UNOPTIMIZED = ["-O0", "-U_FORTIFY_SOURCE"]

# Writes the file $1 from the others. The #line directives keep diagnostics and
# debuggers pointing at the real files, which g++ then mistakes for headers.
_JOIN = """
exec >"$1"; shift
echo '#ifndef __clang__'
echo '#pragma GCC diagnostic ignored "-Wsubobject-linkage"'
echo '#endif'
for file; do printf '#line 1 "%s"\\n' "$file"; cat "$file"; done
"""

def _joined_source_impl(ctx):
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        outputs = [ctx.outputs.out],
        arguments = [file.path for file in [ctx.outputs.out] + ctx.files.srcs],
        command = _JOIN,
        mnemonic = "JoinSources",
        use_default_shell_env = True,
    )

_joined_source = rule(
    implementation = _joined_source_impl,
    attrs = {
        "out": attr.output(mandatory = True),
        "srcs": attr.label_list(allow_files = [".cc"]),
    },
)

def _as_one_unit(name, srcs, testonly):
    """Returns `srcs` with its .cc files joined, so that headers are parsed once."""
    sources = [file for file in srcs if file.endswith(".cc")]
    if len(sources) < 2:
        return srcs
    _joined_source(
        name = name + "_joined",
        testonly = testonly,
        srcs = sources,
        out = name + ".joined.cc",
        visibility = ["//visibility:private"],
    )
    return [file for file in srcs if file not in sources] + select({
        Label("//bazel:separate_files"): sources,
        "//conditions:default": [name + ".joined.cc"],
    })

def _compilation(srcs, copts, deps):
    """Returns the `copts` and `deps` for a rule that compiles `srcs`."""

    # A header is precompiled for one set of flags, and others must do without.
    header = None
    if srcs and not copts:
        header = "library"
    elif srcs and copts == UNOPTIMIZED:
        header = "tests"

    copts = COPTS + copts
    deps = deps + select({
        Label("//bazel:clang_asan"): [Label("//bazel:ubsan_ignorelist")],
        "//conditions:default": [],
    })
    if header:
        copts += select({
            Label("//bazel:precompiled_headers"): ["@$(BINDIR)/bazel/precompiled/%s.flags" % header],
            "//conditions:default": [],
        })
        deps += select({
            Label("//bazel:precompiled_headers"): [Label("//bazel/precompiled:" + header)],
            "//conditions:default": [],
        })
    return {"copts": copts, "deps": deps}

def shardkit_library(name, srcs = [], copts = [], deps = [], separately = False, **kwargs):
    """A cc_library whose headers are included as "shardkit/<package>/<file>".

    Its sources are compiled as one unit, so their private names must differ.

    Args:
      name: as for cc_library.
      srcs: as for cc_library, but no select() unless `separately`.
      copts: as for cc_library.
      deps: as for cc_library.
      separately: compiles each source on its own.
      **kwargs: as for cc_library.
    """
    cc_library(
        name = name,
        srcs = srcs if separately else _as_one_unit(name, srcs, kwargs.get("testonly")),
        include_prefix = ("shardkit/" + native.package_name()).rstrip("/"),
        # Programs link statically, so a shared object would be wasted work.
        linkstatic = kwargs.pop("linkstatic", True),
        **(kwargs | _compilation(srcs, copts, deps))
    )

# buildifier: disable=unnamed-macro
def shardkit_public_headers(names, deps):
    """Makes a public target NAME for each header NAME.h, which `deps` implement."""
    for name in names:
        shardkit_library(
            name = name,
            hdrs = [name + ".h"],
            visibility = ["//visibility:public"],
            deps = deps,
        )

def shardkit_binary(name, srcs = [], copts = [], deps = [], **kwargs):
    """A cc_binary, whose sources are compiled as one unit."""
    cc_binary(
        name = name,
        srcs = _as_one_unit(name, srcs, kwargs.get("testonly")),
        **(kwargs | _compilation(srcs, copts, deps))
    )

def shardkit_shared_object(name, exports, private_libraries, linkopts = [], **kwargs):
    """A shared object that holds all the code of Shardkit's that it needs.

    Args:
      name: the file's name.
      exports: a linker version script, which lists what others may call.
      private_libraries: as for search_for_libraries_in.
      linkopts: as for cc_binary.
      **kwargs: as for shardkit_binary.
    """
    shardkit_binary(
        name = name,
        additional_linker_inputs = [exports],
        linkopts = linkopts + search_for_libraries_in(private_libraries) + [
            "-Wl,-soname," + name,
            "-Wl,--version-script,$(location %s)" % exports,
            "-Wl,-Bsymbolic-functions",
        ],
        linkshared = True,
        **kwargs
    )

def search_for_libraries_in(folder):
    """Returns linkopts for a file that tools/packaging/private_libraries.py serves.

    `folder` is relative to the file. The older kind of search path is used,
    since it also applies to the libraries' own dependencies.
    """
    return ["-Wl,--disable-new-dtags", "-Wl,-rpath,$$ORIGIN/" + folder]

def shardkit_test(name, srcs = [], copts = [], deps = [], size = "small", **kwargs):
    """A test with a program of its own, for one that cannot share its folder's.

    It gets GoogleTest, GoogleMock, and a main() unless it defines one. Most
    tests use tests/support/folder_tests.bzl instead.
    """
    cc_test(
        name = name,
        size = size,
        srcs = _as_one_unit(name, srcs, testonly = True),
        linkstatic = True,
        **(kwargs | _compilation(srcs, UNOPTIMIZED + copts, deps + [Label("//bazel:test_main")]))
    )
