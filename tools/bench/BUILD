cc_library(
    name = "bench",
    srcs = [
        "machine.c",
        "machine.h",
        "rounds.c",
    ],
    hdrs = ["rounds.h"],
    linkopts = ["-lhwloc"],
    visibility = ["//tools/belay:__pkg__"],
    deps = ["//proto/base"],
)

cc_binary(
    name = "belay-bench-mpi",
    srcs = ["kernel.c"],
    visibility = ["//:__pkg__"],
    deps = ["@openmpi//:mpi"],
)
