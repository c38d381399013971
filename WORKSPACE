workspace(name = "belay")

load("//tools/bazel:openmpi.bzl", "openmpi_repository")

# Bazel would download these three. The stand-ins keep the build offline.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/offline/rules_cc",
)

local_repository(
    name = "rules_java",
    path = "tools/bazel/offline/rules_java",
)

local_repository(
    name = "remote_coverage_tools",
    path = "tools/bazel/offline/remote_coverage_tools",
)

openmpi_repository(name = "openmpi")
