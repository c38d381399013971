load("//tools/bazel:tree.bzl", "tree")

filegroup(
    name = "manual",
    srcs = glob(["docs/*.md"]),
)

# What deploy/install copies, and the packages hold.
tree(
    name = "tree",
    files = {
        ":manual": "share/doc/belay/docs",
        "README.md": "share/doc/belay",
        "//ckptd:belay-ckptd": "lib/belay",
        "//ckptd/restore:restorer": "lib/belay",
        "//daemon:belayd": "bin",
        "//deploy:belayd.8": "share/man/man8",
        "//deploy:belayd.conf": "share/belay",
        "//deploy:belayd.conf.5": "share/man/man5",
        "//deploy:command_pages": "share/man/man1",
        "//deploy:completions": "share/bash-completion/completions",
        "//deploy:systemd/belay.conf": "lib/sysusers.d",
        "//deploy:units": "lib/systemd/system",
        "//libclient/coll:libbelay-coll.so.1": "lib",
        "//libclient/core:libbelay.so.1": "lib",
        "//libclient/heap:libbelay-heap.so": "lib/belay",
        "//libclient/image:libbelay-image.so": "lib/belay",
        "//libclient/include:belay-coll.pc": "lib/pkgconfig",
        "//libclient/include:belay-io.pc": "lib/pkgconfig",
        "//libclient/include:belay.pc": "lib/pkgconfig",
        "//libclient/include:belay/belay.h": "include/belay",
        "//libclient/include:belay/coll.h": "include/belay",
        "//libclient/include:belay/interpose.h": "include/belay",
        "//libclient/include:belay/io.h": "include/belay",
        "//libclient/io:libbelay-io.so.1": "lib",
        "//libclient/ompi:mca_pml_belay.so": "lib/belay/openmpi",
        "//libclient/ompi/coll:mca_coll_belay.so": "lib/belay/openmpi",
        "//libclient/ompi/fcoll:mca_fcoll_belay.so": "lib/belay/openmpi",
        "//libclient/ompi/mpool:mca_mpool_belay.so": "lib/belay/openmpi",
        "//libclient/ompi/osc:mca_osc_belay.so": "lib/belay/openmpi",
        "//libclient/pmi:libbelay-pmi.so": "lib/belay",
        "//libclient/trace:libbelay-trace.so": "lib/belay",
        "//tools/belay": "bin",
        "//tools/bench:belay-bench-mpi": "lib/belay",
    },
    visibility = ["//deploy:__pkg__"],
)
