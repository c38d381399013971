load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "record",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//ckptd:__subpackages__",
        "//tests/unit:__pkg__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//ckptd/files/log",
        "//proto/files",
    ],
)
