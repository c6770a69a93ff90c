"""Lists a library's object files."""

# Bazel 7 has it built in.
# buildifier: disable=native-cc-info
_CcInfo = CcInfo

def _own_objects_impl(ctx):
    files = []
    for each in ctx.attr.library[_CcInfo].linking_context.linker_inputs.to_list():
        if each.owner.workspace_name == ctx.label.workspace_name:
            for library in each.libraries:
                files += library.pic_objects or library.objects
    return [DefaultInfo(files = depset(files))]

own_objects = rule(
    doc = "The objects of `library` and of all that it needs from this repository.",
    implementation = _own_objects_impl,
    attrs = {"library": attr.label(providers = [_CcInfo])},
)
