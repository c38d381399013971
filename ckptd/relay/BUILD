load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = [
    "//ckptd:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "bytes",
    srcs = ["bytes.c"],
    hdrs = ["bytes.h"],
    deps = [
        "//ckptd/files/base",
        "//proto/launch",
    ],
)

# It does no I/O. A simulation links a carrier of its own.
cc_library(
    name = "router",
    srcs = [
        "key_cache.c",
        "router.c",
    ],
    hdrs = [
        "callers.h",
        "carrier.h",
        "key_cache.h",
        "router.h",
    ],
    deps = [":bytes"],
)

cc_library(
    name = "carrier",
    srcs = [
        "callers.c",
        "carrier.c",
    ],
    linkopts = [
        "-lev",
        "-lsodium",
    ],
    deps = [":router"],
    alwayslink = True,
)

cc_library(
    name = "relay",
    srcs = ["relay.c"],
    hdrs = ["relay.h"],
    deps = [":carrier"],
)
