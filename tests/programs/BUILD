load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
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

cc_library(
    name = "file_cases",
    srcs = ["file_cases.c"],
    hdrs = ["file_cases.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [":check"],
)

NATIVE = [
    "api_memory",
    "api_messages",
    "api_network",
    "api_peers",
    "page_writers",
    "process_clocks",
    "process_files",
    "process_identity",
    "process_memory",
    "process_sleepers",
    "process_woken",
    "process_state",
    "puppet",
    "unsavable",
]

MPI = [
    "mpi_buffers",
    "mpi_cases",
    "mpi_churn",
    "mpi_collectives",
    "mpi_family",
    "mpi_neighbours",
    "mpi_race",
    "mpi_spawn",
    "mpi_tree",
    "mpi_windows",
]

# tools/test puts them in a directory beside the installed lib/.
[libbelay_binary(
    name = name,
    srcs = [name + ".c"],
    linkopts = ["-lm"],
    rpath = "../lib",
    deps = [
        ":check",
        "//proto/base",
    ],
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

libbelay_binary(
    name = "api_io",
    srcs = ["api_io.c"],
    libraries = [
        "//libclient/io:libbelay-io.so.1",
        "//libclient/coll:libbelay-coll.so.1",
    ],
    rpath = "../lib",
    deps = [":file_cases"],
)

cc_binary(
    name = "mpi_io",
    srcs = ["mpi_io.c"],
    linkopts = ["-rdynamic"],
    deps = [
        ":check",
        "@openmpi//:mpi",
    ],
)

cc_binary(
    name = "mpi_hdf5",
    srcs = ["mpi_hdf5.c"],
    linkopts = ["-lhdf5_openmpi"],
    deps = [
        ":check",
        "@openmpi//:mpi",
    ],
)

cc_binary(
    name = "allocations",
    srcs = ["allocations.c"],
    copts = ["-fno-builtin"],
    deps = [":check"],
)

cc_binary(
    name = "faults.so",
    srcs = [
        "armed.h",
        "faults.c",
    ],
    linkshared = True,
)

cc_binary(
    name = "stalls.so",
    srcs = [
        "armed.h",
        "stalls.c",
    ],
    linkshared = True,
)

cc_binary(
    name = "slow_reads.so",
    srcs = ["slow_reads.c"],
    linkshared = True,
)

cc_binary(
    name = "lazy_binding",
    srcs = ["lazy_binding.c"],
    linkopts = ["-Wl,-z,lazy"],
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
    name = "fabric_calls",
    srcs = ["fabric_calls.c"],
    linkopts = ["-lfabric"],
    deps = [":check"],
)

cc_binary(
    name = "other_mpi.so",
    srcs = ["other_mpi.c"],
    linkshared = True,
)

filegroup(
    name = "programs",
    srcs = NATIVE + MPI + [
        "allocations",
        "api_collectives",
        "api_io",
        "deny_attach",
        "driver_conformance",
        "fabric_calls",
        "faults.so",
        "lazy_binding",
        "mpi_hdf5",
        "mpi_io",
        "other_mpi.so",
        "slow_reads.so",
        "stalls.so",
    ],
)
