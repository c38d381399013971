load("@rules_cc//cc:cc_test.bzl", "cc_test")

DEPENDENCIES = {
    "coordinator_test": ["//daemon:coordinator"],
    "cpus_test": [
        "//ckptd/ranks:cpu_sets",
        "//proto/process",
    ],
    "digest_test": ["//libclient/replay:digest"],
    "formats_test": [
        "//proto/control",
        "//proto/image",
        "//proto/launch",
        "//proto/launch:pmi",
        "//proto/network",
        "//proto/shm",
    ],
    "gpus_test": [
        "//libclient/image:tripwire",
        "//proto/image",
    ],
    "kernels_test": ["//libclient/coll:reducer"],
    "match_test": ["//libclient/core:structures"],
    "recorder_test": ["//ckptd/files/record"],
    "ring_test": [
        "//libclient/core:structures",
        "//proto/shm",
    ],
    "router_test": ["//ckptd/relay:carrier"],
    "schedules_test": [
        "//libclient/coll:algorithms",
        "//tests/programs:collective_cases",
    ],
    "shapes_test": [
        "//libclient/io:geometry",
        "//tests/programs:file_cases",
    ],
    "structures_test": ["//libclient/core:structures"],
    "tree_test": ["//daemon:coordinator"],
}

WORLD = [
    "world.c",
    "world.h",
]

[cc_test(
    name = name,
    size = "small",
    srcs = [
        name + ".c",
        "unit.h",
    ] + (WORLD if name == "tree_test" else []),
    linkopts = ["-lcmocka"],
    deps = deps,
) for name, deps in DEPENDENCIES.items()]
