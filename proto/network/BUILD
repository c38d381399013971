load("@rules_cc//cc:cc_library.bzl", "cc_library")

# Between nodes.
cc_library(
    name = "network",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//proto/control",
        "//proto/shm",
    ],
)
