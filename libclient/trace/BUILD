load("//tools/bazel:link.bzl", "libbelay_binary")

libbelay_binary(
    name = "libbelay-trace.so",
    srcs = ["trace.c"],
    linkshared = True,
    rpath = "..",
    visibility = ["//:__pkg__"],
    deps = ["//libclient/include"],
)
