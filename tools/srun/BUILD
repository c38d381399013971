cc_binary(
    name = "libbelay-srun.so",
    srcs = ["shield.c"],
    linkshared = True,
    visibility = ["//:__pkg__"],
)
