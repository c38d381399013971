load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//tools/bazel:link.bzl", "libbelay_binary")

cc_library(
    name = "ask",
    srcs = ["ask.c"],
    hdrs = ["ask.h"],
    linkstatic = True,
    deps = [
        "//libclient/core:layer",
        "//libclient/include",
        "//proto/launch:pmi",
    ],
)

cc_library(
    name = "exchange",
    hdrs = ["exchange.h"],
    visibility = ["//libclient/ompi:__pkg__"],
    deps = ["//proto/base"],
)

libbelay_binary(
    name = "libbelay-pmi.so",
    srcs = [
        "pmi.c",
        "pmi.h",
    ],
    linkshared = True,
    rpath = "..",
    visibility = ["//:__pkg__"],
    deps = [":ask"],
)

libbelay_binary(
    name = "libbelay-mpi.so",
    srcs = [
        "device_buffers.h",
        "large_counts.c",
        "large_counts.h",
        "mpi_calls.c",
        "mpi_library.c",
        "mpi_library.h",
        "open_mpi.c",
        "open_mpi.h",
        "pmix.c",
        "pmix_pack.c",
        "ports.c",
        "route.h",
        "routes.c",
        "routes.h",
        "shared_windows.c",
        "spawn.c",
        "spawn.h",
        "ucp_routes.c",
        "ucp_routes.h",
    ],
    # Before glibc 2.34, the shm_open that it wraps is there.
    linkopts = ["-Wl,--push-state,--no-as-needed,-lrt,--pop-state"],
    linkshared = True,
    rpath = "..",
    visibility = ["//:__pkg__"],
    deps = [
        ":ask",
        ":exchange",
        "//libclient/mpich:served",
        "//libclient/ucp:calls",
        "//proto/image",
        "@openmpi//:pmix_headers",
    ],
)

libbelay_binary(
    name = "libbelay-gpu.so",
    srcs = [
        "buffer_calls.h",
        "device_buffers.c",
        "device_buffers.h",
        "rebind.c",
        "rebind.h",
        "route.h",
    ],
    linkshared = True,
    rpath = "..",
    visibility = ["//:__pkg__"],
    deps = ["//libclient/core:layer"],
)
