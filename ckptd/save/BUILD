load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = ["//ckptd:__subpackages__"])

cc_library(
    name = "save",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//ckptd/bucket",
        "//ckptd/files/watch",
        "//ckptd/move:departure",
        "//ckptd/store:copies",
        "//ckptd/streams",
        "//ckptd/tree",
    ],
)
