"""The host's Open MPI 4.1, as pkg-config describes it."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "mpi",
    hdrs = glob(["include/**/*.h"]),
    includes = ["include", "include/openmpi"],
    linkopts = ["-L{libdir}", "-lmpi"],
)

# What a component needs beyond the MPI interface.
cc_library(
    name = "internals",
    linkopts = ["-lopen-pal"],
    deps = [":mpi"],
)

# The types in these are the same in the PMIx 5 that Open MPI 5 uses.
cc_library(
    name = "pmix_headers",
    hdrs = glob(["pmix/*.h"]),
    includes = ["pmix"],
)
"""

def _pkg_config(context, option, package = "ompi-c"):
    result = context.execute(["pkg-config", option, package])
    if result.return_code != 0:
        fail("pkg-config does not know %s (install libopenmpi-dev): %s" % (package, result.stderr))
    return result.stdout.strip()

def _openmpi_repository(context):
    version = _pkg_config(context, "--modversion")
    if not version.startswith("4.1."):
        fail("Belay builds against Open MPI 4.1, and pkg-config found " + version)
    context.symlink(_pkg_config(context, "--variable=includedir"), "include")
    context.symlink(_pkg_config(context, "--variable=includedir", "pmix"), "pmix")
    context.file("BUILD", _BUILD.format(libdir = _pkg_config(context, "--variable=libdir")))

openmpi_repository = repository_rule(
    implementation = _openmpi_repository,
    environ = ["PKG_CONFIG_PATH"],
    local = True,
)
