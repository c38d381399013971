package(default_visibility = ["//:__pkg__"])

exports_files([
    "belayd.conf",
    "systemd/belay.conf",
])

filegroup(
    name = "job_scripts",
    srcs = glob(["schedulers/*"]),
)

filegroup(
    name = "notices",
    srcs = glob(["notices/*"]),
)

filegroup(
    name = "units",
    srcs = glob(["systemd/belayd.*"]),
)

COMMAND_PAGES = ["belay.1"] + ["belay-%s.1" % command for command in [
    "bench",
    "checkpoint",
    "doctor",
    "drain",
    "dump",
    "env",
    "list",
    "metrics",
    "attach",
    "wait",
    "cancel",
    "migrate",
    "rehearse",
    "restart",
    "run",
    "status",
    "top",
    "verify",
]]

# The programs are sources and not tools, or Bazel would build them a second time.
genrule(
    name = "man",
    srcs = [
        "belayd.conf",
        "packaging/make-man",
        "//daemon:belayd",
        "//tools/belay",
    ],
    outs = COMMAND_PAGES + [
        "belayd.8",
        "belayd.conf.5",
    ],
    cmd = "ASAN_OPTIONS=detect_leaks=0 deploy/packaging/make-man $(location //tools/belay) $(location //daemon:belayd) " +
          "$(location belayd.conf) $(RULEDIR)",
)

filegroup(
    name = "command_pages",
    srcs = COMMAND_PAGES,
)

# bash-completion looks for a file named after the command.
genrule(
    name = "completions",
    srcs = ["completion.bash"],
    outs = [
        "completions/belay",
        "completions/belayd",
    ],
    cmd = "tee $(OUTS) <$< >/dev/null",
)

[genrule(
    name = name,
    srcs = [
        "belayd.conf",
        "modulefile",
        "//:tree",
    ] + glob([
        "debian/*",
        "packaging/*",
    ]),
    outs = [output],
    cmd = "deploy/packaging/make-%s $(BINDIR)/tree $@" % name,
) for name, output in [
    ("deb", "belay.deb"),
    ("tarball", "belay.tar.gz"),
]]
