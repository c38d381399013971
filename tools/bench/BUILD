cc_library(
    name = "bench",
    srcs = [
        "command.c",
        "command.h",
        "costs.c",
        "machine.c",
        "machine.h",
        "rounds.c",
    ],
    hdrs = [
        "costs.h",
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
