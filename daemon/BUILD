load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//tools/bazel:link.bzl", "bundled_libraries")

cc_library(
    name = "coordinator",
    srcs = ["coordinator.c"],
    hdrs = ["coordinator.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//proto/network"],
)

cc_library(
    name = "log",
    srcs = ["log.c"],
    hdrs = ["log.h"],
    visibility = ["//daemon:__subpackages__"],
    deps = ["//proto/base"],
)

cc_binary(
    name = "belayd",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "coordinator.*",
            "log.*",
        ],
    ),
    linkopts = [
        "-lev",
        "-lnuma",
    ] + bundled_libraries("../lib/belay"),
    visibility = [
        "//:__pkg__",
        "//deploy:__pkg__",
    ],
    deps = [
        ":coordinator",
        ":log",
        "//daemon/engine",
        "//proto/control",
        "//proto/network",
        "//proto/shm",
    ],
)
