load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = ["//ckptd:__subpackages__"])

# What a checkpoint's machinery calls, when its attempt is a move.
cc_library(
    name = "departure",
    srcs = [
        "departure.c",
        "replica.c",
    ],
    hdrs = [
        "departure.h",
        "replica.h",
        "transfer.h",
    ],
    deps = [
        "//ckptd:handshake",
        "//ckptd/pages",
        "//ckptd/store:copies",
    ],
)

cc_library(
    name = "move",
    srcs = [
        "arrival.c",
        "move.c",
    ],
    hdrs = [
        "arrival.h",
        "move.h",
    ],
    deps = ["//ckptd/restore:restart"],
)
