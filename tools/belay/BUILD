load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//tools/bazel:link.bzl", "bundled_libraries")

cc_library(
    name = "cli",
    srcs = [
        "cli.c",
        "format.c",
        "progress.c",
    ],
    hdrs = [
        "cli.h",
        "format.h",
        "progress.h",
    ],
    linkopts = ["-ljansson"],
    visibility = ["//tools:__subpackages__"],
    deps = ["//proto/base"],
)

cc_binary(
    name = "belay",
    srcs = ["main.c"],
    linkopts = bundled_libraries("../lib/belay"),
    visibility = [
        "//:__pkg__",
        "//deploy:__pkg__",
    ],
    deps = [
        "//ckptd/relay:carrier",
        "//tools/belay/commands",
        "//tools/bench:command",
    ],
)
