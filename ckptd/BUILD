cc_binary(
    name = "belay-ckptd",
    srcs = ["main.c"],
    visibility = ["//:__pkg__"],
    deps = [
        "//ckptd/launch",
        "//ckptd/restore:preflight",
        "//proto:launch",
    ],
)
