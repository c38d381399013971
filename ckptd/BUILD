load("//tools/bazel:link.bzl", "bundled_libraries")

cc_binary(
    name = "belay-ckptd",
    srcs = ["main.c"],
    linkopts = bundled_libraries("."),
    visibility = ["//:__pkg__"],
    deps = [
        "//ckptd/launch",
        "//ckptd/store",
        "//proto:launch",
    ],
)
