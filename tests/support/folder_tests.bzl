"""Compiles a folder's tests into one program, and runs each file as a test."""

load("//bazel:defs.bzl", "UNOPTIMIZED", "shardkit_binary")

# The tag of a test that mostly waits for timeouts, so others may run beside it.
MOSTLY_ASLEEP = "resources:cpu:0.1"

_OTHER_TRANSPORTS = {
    "mixed": {"SHARDKIT_TEST_MIXED": "1"},
    "tcp": {"SHARDKIT_TRANSPORT": "tcp"},
}

def shardkit_test_program(name, deps, copts = [], **kwargs):
    """A program with GoogleTest, GoogleMock and a main(), for shardkit_run_test."""
    shardkit_binary(
        name = name,
        testonly = True,
        copts = UNOPTIMIZED + copts,
        deps = deps + ["//tests/support:main"],
        **kwargs
    )

def shardkit_run_test(name, program, every_transport = False, size = "medium", env = {}, tags = [], **kwargs):
    """A test that runs `program`.

    It has a loopback of its own, so that a call to a dead rank's port cannot
    reach a rank of another test.

    Args:
      name: the test's name.
      program: a shardkit_test_program.
      every_transport: also makes NAME_tcp and NAME_mixed, with the tags "tcp"
        and "mixed". NAME itself uses shared memory.
      size: as for any test.
      env: as for any test.
      tags: as for any test.
      **kwargs: as for any test.
    """
    for variant in [""] + (_OTHER_TRANSPORTS.keys() if every_transport else []):
        # buildifier: disable=native-sh-test
        native.sh_test(
            name = name + ("_" + variant if variant else ""),
            size = size,
            srcs = [program],
            env = env | _OTHER_TRANSPORTS.get(variant, {}),
            tags = tags + ["block-network"] + ([variant] if variant else []),
            **kwargs
        )

def shardkit_folder_tests(name, srcs, settings = {}, **kwargs):
    """Makes the program `name`, and a test FILE for each FILE.cc of `srcs`.

    The sources are compiled as one unit, so their private names must differ.
    A file that changes the whole program, as by replacing operator new, needs a
    program of its own: leave it out of `srcs`, and call this again for it.

    Args:
      name: the program's name.
      srcs: the files, each of which defines test cases.
      settings: from a test's name to its arguments for shardkit_run_test.
      **kwargs: as for cc_binary.
    """
    shardkit_test_program(name = name, srcs = srcs, **kwargs)
    tests = {file.removesuffix(".cc"): file for file in srcs}
    for test in settings:
        if test not in tests:
            fail("there are settings for {0}, but srcs has no {0}.cc".format(test))
    for test, file in tests.items():
        arguments = dict(settings.get(test, {}))
        arguments["env"] = arguments.get("env", {}) | {
            "SHARDKIT_TEST_FILE": native.package_name() + "/" + file,
        }
        shardkit_run_test(name = test, program = name, **arguments)
