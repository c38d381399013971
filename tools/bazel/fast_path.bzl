"""Compiling what lies on a small message's path."""

FAST_PATH_COPTS = [
    "-O3",
    "-fomit-frame-pointer",
    "-fno-stack-protector",
    "-fno-plt",
    # It joins two loads into one, which then cannot be forwarded from the two stores that a caller has just made.
    "-fno-tree-slp-vectorize",
]
