load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "supervisor",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-lev",
        "-lm",
        "-lsodium",
        "-lzstd",
    ],
    deps = [
        "//ckptd/files",
        "//ckptd/relay:router",
        "//tools/belay/query",
        "//tools/belay/scheduler:hosts",
    ],
)
