load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "supervisor",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-lev",
        "-lm",
        "-lsodium",
    ],
    deps = [
        "//ckptd/files",
        "//tools/belay/query",
        "//tools/belay/scheduler:hosts",
    ],
)
