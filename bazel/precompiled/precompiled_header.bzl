"""A rule that has g++ parse common headers once for the whole build."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

# buildifier: disable=native-cc-common
_cc = cc_common

# buildifier: disable=native-cc-info
_CcInfo = CcInfo

def _precompile(ctx, toolchain, header, libraries):
    """Compiles `header` with the flags that a cc_library's source would get."""
    output = ctx.actions.declare_file(header.basename + ".gch")
    features = _cc.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    flags = _cc.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = "c++-compile",
        variables = _cc.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            source_file = header.path,
            output_file = output.path,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
            system_include_directories = libraries.system_includes,
        ),
    )
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        # -MD records the headers, which -fpch-deps later reports to Bazel.
        arguments = ["-x", "c++-header", "-MD", "-MF", "/dev/null"] + flags,
        inputs = depset([header], transitive = [libraries.headers, toolchain.all_files]),
        outputs = [output],
        mnemonic = "PrecompileHeader",
        use_default_shell_env = True,
    )
    return output

def _precompiled_header_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    libraries = _cc.merge_compilation_contexts(
        compilation_contexts = [dep[_CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    flags = ctx.actions.declare_file(ctx.label.name + ".flags")
    files = [flags]
    if toolchain.compiler == "gcc":
        header = ctx.actions.declare_file(ctx.label.name + ".h")
        ctx.actions.write(header, "".join(["#include <%s>\n" % name for name in ctx.attr.includes]))
        ctx.actions.write(flags, "-fpch-deps -include " + header.path)
        files += [header, _precompile(ctx, toolchain, header, libraries)]
    else:
        # Clang's kind holds absolute paths, which differ in every sandbox.
        ctx.actions.write(flags, "")
    return [_CcInfo(compilation_context = _cc.create_compilation_context(
        headers = depset(files, transitive = [libraries.headers]),
        system_includes = libraries.system_includes,
    ))]

precompiled_header = rule(
    doc = "A dependent uses this by adding @PATH/NAME.flags to its copts.",
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(doc = "Exactly those of its dependents."),
        "deps": attr.label_list(doc = "Installed libraries.", providers = [_CcInfo]),
        "includes": attr.string_list(doc = "The names of the headers."),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
