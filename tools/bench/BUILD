cc_library(
    name = "bench",
    srcs = [
        "checkpoints.c",
        "command.c",
        "command.h",
        "costs.c",
        "duels.c",
        "machine.c",
        "recovery.c",
        "rounds.c",
        "workplace.c",
        "workplace.h",
    ],
    hdrs = [
        "checkpoints.h",
        "costs.h",
        "duels.h",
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
