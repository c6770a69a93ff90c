"""A test that released targets still offer what they did. It compiles nothing."""

# buildifier: disable=native-cc-info
_CC_INFO = CcInfo

_INSTALLED = ["@dlpack", "@gloo", "@nlohmann_json", "@xxhash"]

_FactsInfo = provider(
    doc = "What a target's own providers do not tell.",
    fields = {
        "public": "Whether its visibility is public.",
        "repositories": "A depset of the repositories that it needs, as @NAME.",
    },
)

def _facts_impl(target, ctx):
    attr = ctx.rule.attr
    deps = getattr(attr, "deps", []) + getattr(attr, "implementation_deps", [])
    return [_FactsInfo(
        public = Label("//visibility:public") in attr.visibility,
        repositories = depset(
            ["@" + target.label.workspace_name],
            transitive = [dep[_FactsInfo].repositories for dep in deps],
        ),
    )]

_facts = aspect(
    implementation = _facts_impl,
    attr_aspects = ["deps", "implementation_deps"],
)

def _brought_by(name, table):
    """Returns `name` and everything that its row leads to."""
    found = {name: None}
    for _ in table:
        for known in list(found):
            found.update({other: None for other in table.get(known, [])})
    return found

def _includable(target):
    """Returns the paths by which a program can include the target's headers."""
    context = target[_CC_INFO].compilation_context
    roots = {root: None for root in context.includes.to_list()}
    paths = {}
    for header in context.headers.to_list():
        root, found, rest = header.path.rpartition("/shardkit/")
        if found and root in roots:
            paths[rest] = None
    return paths

def _linked(target):
    """Returns the labels of the libraries that the target links."""
    inputs = target[_CC_INFO].linking_context.linker_inputs.to_list()
    return {str(one.owner): None for one in inputs if one.libraries}

def _library_problems(name, targets, table):
    brought = _brought_by(name, table)
    includable = _includable(targets[name])
    linked = _linked(targets[name])
    problems = [
        "{} did not need {}, and now does".format(name, repository)
        for repository in targets[name][_FactsInfo].repositories.to_list()
        if repository in _INSTALLED and repository not in brought
    ]
    for other in brought:
        if other in _INSTALLED or other == "//:shardkit":
            continue
        header = other.removeprefix("//").replace(":", "/") + ".h"
        unlinked = [one for one in _linked(targets[other]) if one not in linked]
        if header not in includable:
            problems.append("{} no longer offers {}".format(name, header))
        elif unlinked:
            problems.append("{} offers {} but does not link {}".format(
                name,
                header,
                ", ".join(unlinked),
            ))
    return problems

def _targets_test_impl(ctx):
    targets = {name: target for target, name in ctx.attr.targets.items()}
    problems = [
        name + " is not public"
        for name, target in targets.items()
        if not target[_FactsInfo].public
    ]
    for name in ctx.attr.libraries:
        problems += _library_problems(name, targets, ctx.attr.libraries)
    ctx.actions.write(
        ctx.outputs.executable,
        "#!/bin/sh\ncat <<'END'\n{}\nEND\nexit {}\n".format(
            "\n".join(problems),
            1 if problems else 0,
        ),
        is_executable = True,
    )

_targets_test = rule(
    implementation = _targets_test_impl,
    attrs = {
        "libraries": attr.string_list_dict(),
        "targets": attr.label_keyed_string_dict(aspects = [_facts]),
    },
    test = True,
)

def targets_test(name, libraries, programs):
    """Checks that each target is public, and that each library is complete.

    By itself, a library must offer and link its own header and those that it
    brought, and may need no installed library that it did not need then.

    Args:
      name: the test's name.
      libraries: as in released_libraries.bzl.
      programs: the labels of public programs.
    """
    _targets_test(
        name = name,
        size = "small",
        libraries = libraries,
        targets = {label: label for label in list(libraries) + programs},
    )
