load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = ["//ckptd:__subpackages__"])

cc_library(
    name = "streams",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//ckptd/ranks",
        "//ckptd/relay:bytes",
    ],
)
