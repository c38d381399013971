load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "pages",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//ckptd:__subpackages__"],
    deps = [
        "//ckptd/files/base",
        "//ckptd/store",
        "//ckptd/tree",
    ],
)
