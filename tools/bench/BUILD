load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//tools/bazel:link.bzl", "libbelay_binary")

cc_library(
    name = "bench",
    srcs = [
        "applications.c",
        "checkpoints.c",
        "command.c",
        "costs.c",
        "duels.c",
        "files.c",
        "interfaces.c",
        "machine.c",
        "recovery.c",
        "rounds.c",
        "samples.c",
        "scale.c",
        "workplace.c",
    ],
    hdrs = [
        "checkpoints.h",
        "command.h",
        "costs.h",
        "duels.h",
        "machine.h",
        "rounds.h",
        "samples.h",
        "scale.h",
        "workplace.h",
    ],
    linkopts = [
        "-lhwloc",
        "-lm",
    ],
    visibility = ["//tools/bench:__subpackages__"],
    deps = [
        "//proto/base",
        "//proto/control",
        "//proto/shm",
    ],
)

cc_binary(
    name = "belay-bench-mpi",
    srcs = glob(["kernel*"]),
    visibility = ["//:__pkg__"],
    deps = ["@openmpi//:mpi"],
)

libbelay_binary(
    name = "belay-bench-native",
    srcs = ["native.c"],
    rpath = "..",
    visibility = ["//:__pkg__"],
    deps = [
        "//libclient/include",
        "//proto/base",
    ],
)

cc_library(
    name = "command",
    srcs = ["bench.c"],
    visibility = ["//tools/belay:__pkg__"],
    deps = [
        "//tools/belay/options",
        "//tools/bench/report",
    ],
)
