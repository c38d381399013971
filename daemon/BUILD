cc_library(
    name = "coordinator",
    srcs = ["coordinator.c"],
    hdrs = ["coordinator.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//proto:control"],
)

cc_binary(
    name = "belayd",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["coordinator.*"],
    ),
    linkopts = [
        "-lev",
        "-lnuma",
    ],
    visibility = ["//:__pkg__"],
    deps = [
        ":coordinator",
        "//daemon/engine",
        "//proto:control",
        "//proto:segment",
        "//proto:wire",
    ],
)
