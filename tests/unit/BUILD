DEPENDENCIES = {
    "coordinator_test": ["//daemon:coordinator"],
    "formats_test": [
        "//proto:image",
        "//proto:launch",
        "//proto:manifest",
        "//proto:segment",
    ],
    "kernels_test": ["//libclient/coll:reducer"],
    "match_test": ["//libclient/core:structures"],
    "ring_test": [
        "//libclient/core:structures",
        "//proto:segment",
    ],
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

[cc_test(
    name = name,
    size = "small",
    srcs = [
        name + ".c",
        "unit.h",
    ],
    linkopts = ["-lcmocka"],
    deps = deps,
) for name, deps in DEPENDENCIES.items()]
