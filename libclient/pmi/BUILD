load("//tools/bazel:link.bzl", "libbelay_binary")

libbelay_binary(
    name = "libbelay-pmi.so",
    srcs = [
        "pmi.c",
        "pmi.h",
    ],
    linkshared = True,
    rpath = "..",
    visibility = ["//:__pkg__"],
    deps = [
        "//libclient/core:layer",
        "//libclient/include",
        "//proto:launch",
    ],
)
