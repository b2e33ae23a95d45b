"""Rules that call the same builder and tests as the Makefile.

They run in the checkout, outside Bazel's sandbox, since they use Go's caches and apt.
"""

_CHECKOUT = 'cd "$(dirname "$(realpath go.mod)")"'

def _build(ctx):
    ctx.actions.run_shell(
        # The status file holds the commit, which names and dates the image.
        inputs = ctx.files.srcs + [ctx.info_file],
        outputs = ctx.outputs.outs,
        arguments = [ctx.outputs.outs[0].dirname, ctx.var.get("VERSION", ""), ctx.label.name],
        command = 'out="$PWD/$1" && ' + _CHECKOUT + ' && CGO_ENABLED=0 go run -trimpath -tags grpcnotrace ./image/build -out "$out" -cache "$out/cache" -version "$2" "$3"',
        execution_requirements = {"local": "1"},
        use_default_shell_env = True,
        progress_message = "Building Keelson's " + ctx.label.name,
    )

keelson_build = rule(
    doc = "Builds the target of image/build that the rule is named for.",
    implementation = _build,
    attrs = {"srcs": attr.label_list(allow_files = True), "outs": attr.output_list()},
)

def _test(ctx):
    ctx.actions.write(ctx.outputs.executable, "#!/bin/sh\n%s && exec make %s\n" % (_CHECKOUT, ctx.attr.target), is_executable = True)
    return [
        DefaultInfo(runfiles = ctx.runfiles(files = ctx.files.srcs)),
        RunEnvironmentInfo(inherited_environment = ["HOME", "PATH", "GOPROXY", "GOCACHE", "GOMODCACHE", "KEELSON_DEBIAN", "KEELSON_DEBIAN_KEYRING"]),
    ]

keelson_test = rule(
    doc = "Runs a target of the Makefile.",
    implementation = _test,
    attrs = {"srcs": attr.label_list(allow_files = True), "target": attr.string(mandatory = True)},
    test = True,
)
