load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "restore",
    srcs = [
        "feed.c",
        "preflight.c",
        "program_copy.c",
    ],
    hdrs = [
        "feed.h",
        "preflight.h",
        "program_copy.h",
    ],
    linkopts = ["-lev"],
    visibility = ["//ckptd:__subpackages__"],
    deps = [
        "//ckptd/store",
        "//proto/image",
    ],
)

# Not a cc_binary, which would bring libc, PIE and any sanitizer with it.
genrule(
    name = "restorer",
    srcs = [
        "restorer.c",
        "//proto/image:image.h",
        "//proto/base:freestanding_headers",
    ],
    outs = ["belay-restore"],
    cmd = """$(CC) -std=gnu11 -D_GNU_SOURCE -I. -O2 -g -Wall -Wextra -Werror -ffreestanding -fpie \
        -fvisibility=hidden -fno-stack-protector -fno-strict-aliasing $$($(CC) --version | grep -q clang || echo -fno-tree-loop-distribute-patterns) \
        -nostdlib -static -Wl,-Ttext-segment=0x3be1a0000000,-z,noexecstack,--no-relax \
        $(location restorer.c) -o $@""",
    executable = True,
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    visibility = ["//:__pkg__"],
)

cc_library(
    name = "restart",
    srcs = [
        "gather.c",
        "restart.c",
    ],
    hdrs = [
        "gather.h",
        "restart.h",
    ],
    visibility = ["//ckptd:__subpackages__"],
    deps = [
        "//ckptd:handshake",
        "//ckptd/ranks:processes",
        "//ckptd/save",
    ],
)
