load("@rules_cc//cc:cc_binary.bzl", "cc_binary")

# See main.c.
WRAPPED = [
    "inquiries_register",
    "mirror_is_whole",
    "pack_check",
    "pthread_create",
    "pthread_join",
    "store_commit",
    "terminal_settle",
    "verify_files",
]

cc_binary(
    name = "simulation",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = ["-Wl,--wrap=" + name for name in WRAPPED],
    visibility = ["//tests:__pkg__"],
    deps = [
        "//daemon:coordinator",
        "//tools/belay/recovery",
    ],
)
