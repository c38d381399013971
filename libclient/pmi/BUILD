load("//tools/bazel:link.bzl", "libbelay_binary")

libbelay_binary(
    name = "libbelay-pmi.so",
    srcs = [
        "pmi.c",
        "pmi.h",
    ],
    linkshared = True,
    rpath = "..",
    visibility = ["//visibility:public"],
    deps = [
        "//libclient/include",
        "//proto:launch",
    ],
)
