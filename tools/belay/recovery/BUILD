load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "recovery",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//tools/belay/options",
        "//tools/belay/scheduler",
    ],
)
