load("//tools/bazel:link.bzl", "libbelay_binary")

package(default_visibility = ["//tests:__pkg__"])

cc_library(
    name = "check",
    hdrs = [
        "check.h",
        "native.h",
    ],
    deps = ["//libclient/include"],
)

cc_library(
    name = "collective_cases",
    srcs = ["collective_cases.c"],
    hdrs = ["collective_cases.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [":check"],
)

NATIVE = [
    "api_memory",
    "api_messages",
    "api_network",
    "process_state",
    "unsavable",
]

MPI = [
    "mpi_cases",
    "mpi_churn",
    "mpi_collectives",
    "mpi_windows",
]

# tools/test puts them in a directory beside the installed lib/.
[libbelay_binary(
    name = name,
    srcs = [name + ".c"],
    linkopts = ["-lm"],
    rpath = "../lib",
    deps = [":check"],
) for name in NATIVE]

[cc_binary(
    name = name,
    srcs = [name + ".c"],
    deps = [
        ":check",
        "@openmpi//:mpi",
    ],
) for name in MPI]

libbelay_binary(
    name = "api_collectives",
    srcs = ["api_collectives.c"],
    libraries = ["//libclient/coll:libbelay-coll.so.1"],
    rpath = "../lib",
    deps = [":collective_cases"],
)

cc_binary(
    name = "allocations",
    srcs = ["allocations.c"],
    copts = ["-fno-builtin"],
    deps = [":check"],
)

cc_binary(
    name = "deny_attach",
    srcs = ["deny_attach.c"],
    deps = [":check"],
)

cc_binary(
    name = "driver_conformance",
    srcs = ["driver_conformance.c"],
    deps = [
        ":check",
        "//driver",
    ],
)

cc_binary(
    name = "mpich_hello",
    srcs = ["mpich_hello.c"],
    linkopts = ["-l:libmpich.so.12"],
)

filegroup(
    name = "programs",
    srcs = NATIVE + MPI + [
        "allocations",
        "api_collectives",
        "deny_attach",
        "driver_conformance",
        "mpich_hello",
    ],
)
