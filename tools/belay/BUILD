cc_binary(
    name = "belay",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//ckptd/store",
        "//proto:launch",
        "//tools/bench",
    ],
)
