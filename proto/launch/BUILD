load("@rules_cc//cc:cc_library.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

# Between `belay run` and ckptd.
cc_library(
    name = "launch",
    srcs = [
        "channel.c",
        "programs.c",
        "timings.c",
    ],
    hdrs = [
        "call_back.h",
        "channel.h",
        "code_group.h",
        "lease.h",
        "programs.h",
        "timings.h",
        "transcript.h",
    ],
    deps = ["//proto/image:manifest"],
)

# Between ckptd and its ranks.
cc_library(
    name = "pmi",
    srcs = [
        "mpis.c",
        "pmi_wire.c",
        "pmi_world.c",
    ],
    hdrs = [
        "mpis.h",
        "pmi_wire.h",
        "pmi_world.h",
    ],
    deps = ["//proto/control"],
)
