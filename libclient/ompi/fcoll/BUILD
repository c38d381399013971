load("//tools/bazel:link.bzl", "libbelay_binary")

libbelay_binary(
    name = "mca_fcoll_belay.so",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    copts = ["-mcx16"],
    libraries = [
        "//libclient/coll:libbelay-coll.so.1",
        "//libclient/io:libbelay-io.so.1",
        "//libclient/ompi:mca_pml_belay.so",
    ],
    linkopts = [
        "-lmca_common_ompio",
        "-Wl,-rpath,$$ORIGIN",
    ],
    linkshared = True,
    rpath = "../..",
    visibility = ["//:__pkg__"],
    deps = [
        "//libclient/ompi:exports",
        "@openmpi//:internals",
    ],
)
