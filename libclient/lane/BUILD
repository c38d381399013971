# Linked into libbelay, since it stands on the path of frames. The core knows only lanes.h.
filegroup(
    name = "sources",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//libclient/core:__pkg__"],
)
