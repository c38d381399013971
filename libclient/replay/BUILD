# Linked into libbelay, since it stands on the path of every frame. The core knows only sequencer.h.
filegroup(
    name = "sources",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//libclient/core:__pkg__"],
)
