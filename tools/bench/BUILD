cc_library(
    name = "bench",
    srcs = [
        "checkpoints.c",
        "command.c",
        "command.h",
        "costs.c",
        "machine.c",
        "rounds.c",
    ],
    hdrs = [
        "checkpoints.h",
        "costs.h",
        "machine.h",
        "rounds.h",
    ],
    linkopts = ["-lhwloc"],
    visibility = ["//tools/belay:__pkg__"],
    deps = [
        "//proto:segment",
        "//proto/base",
    ],
)

cc_binary(
    name = "belay-bench-mpi",
    srcs = glob(["kernel*"]),
    visibility = ["//:__pkg__"],
    deps = ["@openmpi//:mpi"],
)
