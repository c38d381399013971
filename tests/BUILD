load("//tools/bazel:tree.bzl", "tree")

tree(
    name = "tree",
    files = {
        "//tests/programs": "programs",
        "//tests/simulation": "programs",
    },
)
