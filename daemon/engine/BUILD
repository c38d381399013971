load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "engine",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["engine.h"],
    ),
    hdrs = ["engine.h"],
    linkopts = [
        "-lev",
        "-lm",
        "-lnuma",
        "-lsodium",
    ],
    visibility = ["//daemon:__pkg__"],
    deps = [
        "//daemon:log",
        "//driver",
        "//proto/control",
        "//proto/network",
    ],
)
