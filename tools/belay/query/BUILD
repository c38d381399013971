load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "query",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//ckptd/bucket",
        "//tools/belay:cli",
    ],
)
