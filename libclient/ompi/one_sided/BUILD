load("//tools/bazel:link.bzl", "libbelay_binary")

# Open MPI finds each component by its file's name.
[libbelay_binary(
    name = "mca_%s_belay.so" % framework,
    srcs = [framework + ".c"],
    copts = ["-mcx16"],
    linkshared = True,
    rpath = "../..",
    visibility = ["//:__pkg__"],
    deps = [
        "//libclient/include",
        "//proto/base",
        "@openmpi//:internals",
    ],
) for framework in [
    "btl",
    "mpool",
    "osc",
]]
