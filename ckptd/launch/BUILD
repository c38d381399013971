cc_library(
    name = "launch",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-lev",
        "-lhwloc",
        "-lsodium",
    ],
    visibility = ["//ckptd:__pkg__"],
    deps = [
        "//ckptd/restore",
        "//ckptd/store",
        "//proto:launch",
    ],
)
