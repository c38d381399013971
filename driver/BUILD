load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//tools/bazel:link.bzl", "bundled_libraries")

cc_library(
    name = "interface",
    hdrs = ["driver.h"],
    deps = ["//proto/control"],
)

cc_library(
    name = "keys",
    srcs = ["keys.c"],
    hdrs = ["keys.h"],
    deps = [":interface"],
)

cc_library(
    name = "driver",
    srcs = ["module.c"] + glob([
        "tcp/*.c",
        "tcp/*.h",
    ]),
    hdrs = ["driver.h"],
    visibility = [
        "//daemon:__subpackages__",
        "//libclient/core:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":keys",
        "//proto/files",
    ],
)

cc_binary(
    name = "libbelay-libfabric.so",
    srcs = glob([
        "libfabric/*.c",
        "libfabric/*.h",
    ]),
    linkopts = ["-lfabric"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [":keys"],
)

cc_binary(
    name = "libbelay-verbs.so",
    srcs = glob([
        "verbs/*.c",
        "verbs/*.h",
    ]),
    linkopts = [
        "-libverbs",
        "-lnuma",
    ] + bundled_libraries("."),
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [":interface"],
)
