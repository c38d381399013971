"""Lays files out as they are installed, since Belay's programs find each other by relative paths."""

def _tree(context):
    outputs, paths = [], []
    for target, directory in context.attr.files.items():
        for source in target.files.to_list():
            output = context.actions.declare_file("/".join([context.label.name, directory, source.basename]))

            # A copy, because a program that is reached through a link looks beside the link's target.
            context.actions.run_shell(
                inputs = [source],
                outputs = [output],
                command = 'cp "$1" "$2"',
                arguments = [source.path, output.path],
            )
            outputs.append(output)
            paths.append("%s/%s\n" % (directory, source.basename))

    # The directory itself also keeps the files of earlier builds.
    listing = context.actions.declare_file(context.label.name + ".list")
    context.actions.write(listing, "".join(paths))
    return [DefaultInfo(files = depset(outputs + [listing]))]

tree = rule(
    implementation = _tree,
    attrs = {"files": attr.label_keyed_string_dict(allow_files = True, doc = "Each file's directory in the tree.")},
)
