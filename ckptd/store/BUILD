load("@rules_cc//cc:cc_library.bzl", "cc_library")

COPIES = [
    "code.*",
    "coding.*",
    "local_copies.*",
    "sealed.*",
]

cc_library(
    name = "store",
    srcs = glob(
        ["*.c"],
        exclude = COPIES + ["hash_avx2.*"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = COPIES + ["hash_avx2.*"],
    ),
    linkopts = ["-lzstd"],
    visibility = [
        "//ckptd:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        ":hash_avx2",
        "//ckptd/files/base",
        "//proto/image",
        "//proto/image:manifest",
    ],
)

cc_library(
    name = "hash_avx2",
    srcs = ["hash_avx2.c"],
    hdrs = ["hash_avx2.h"],
    copts = [
        "-O3",
        "-mavx2",
    ],
)

# For ckptd alone.
cc_library(
    name = "copies",
    srcs = glob([name.replace("*", "c") for name in COPIES]),
    hdrs = glob([name.replace("*", "h") for name in COPIES]),
    linkopts = [
        "-lisal",
        "-lsodium",
    ],
    visibility = ["//ckptd:__subpackages__"],
    deps = [
        "//ckptd:job",
        "//proto/network",
    ],
)
