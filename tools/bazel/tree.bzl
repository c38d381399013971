"""Lays files out as they are installed, since Belay's programs find each other by relative paths."""

def _tree(context):
    outputs = []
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
    return [DefaultInfo(files = depset(outputs))]

tree = rule(
    implementation = _tree,
    attrs = {"files": attr.label_keyed_string_dict(allow_files = True, doc = "Each file's directory in the tree.")},
)
