load("@rules_cc//cc:cc_library.bzl", "cc_library")

# Linked into libbelay, since it stands on the path of every frame. The core knows only sequencer.h.
filegroup(
    name = "sources",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//libclient/core:__pkg__"],
)

cc_library(
    name = "digest",
    srcs = ["digest.c"],
    hdrs = ["digest.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//proto/base"],
)
