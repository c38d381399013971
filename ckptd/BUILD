load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//tools/bazel:link.bzl", "bundled_libraries")

package(default_visibility = ["//ckptd:__subpackages__"])

cc_library(
    name = "job",
    srcs = ["job.c"],
    hdrs = ["job.h"],
    linkopts = ["-lev"],
    deps = [
        "//ckptd/store",
        "//proto/launch",
    ],
)

cc_library(
    name = "handshake",
    srcs = [
        "call_back.c",
        "container.c",
        "daemon_link.c",
        "handshake.c",
        "heir.c",
        "lease.c",
    ],
    hdrs = [
        "call_back.h",
        "container.h",
        "daemon_link.h",
        "handshake.h",
        "heir.h",
        "lease.h",
    ],
    deps = [
        "//ckptd/ranks",
        "//ckptd/relay",
    ],
)

cc_binary(
    name = "belay-ckptd",
    srcs = [
        "main.c",
        "queries.c",
        "queries.h",
    ],
    linkopts = bundled_libraries("."),
    visibility = ["//:__pkg__"],
    deps = [
        "//ckptd/move",
        "//ckptd/replay",
    ],
)
