load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "bucket",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-ldl",
        "-lsodium",
    ],
    visibility = [
        "//ckptd:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//ckptd/files/log",
        "//ckptd/store",
    ],
)
