"""Belay for Spack, from the clone that this file is in: `spack repo add deploy/spack && spack install belay`."""

from pathlib import Path

from spack.package import Executable, Package, Prefix, Spec, conflicts, depends_on, variant, version


class Belay(Package):  # type: ignore[misc]
    """Runs an unmodified MPI program so that it can be saved, killed, moved and restarted."""

    git = Path(__file__).resolve().parents[4].as_uri()

    version("main", branch="main")

    variant("openmpi", default=True, description="Build the components for Open MPI 4.1, if it has its devel headers")

    depends_on("c", type="build")
    depends_on("cxx", type="build")  # Bazel looks for one
    for tool in ("bazel@4:", "help2man", "pkgconfig"):
        depends_on(tool, type="build")
    depends_on("curl")
    depends_on("libisal")
    for library in ("hwloc", "jansson", "libev", "libfabric@1.17:", "libsodium", "numactl", "pmix@4:", "rdma-core@32:"):
        depends_on(library)
    depends_on("xxhash@0.8:")
    depends_on("zstd")
    depends_on("openmpi@4.1", when="+openmpi")
    conflicts("target=aarch64:", msg="Belay runs on x86-64 alone")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        # Bazel clears the environment, which Spack's wrappers need. So it gets the compiler itself, and the paths.
        options = [f"--repo_env=CC={spec['c'].package.cc}"]
        includes, libraries = [], []
        for dependency in spec.dependencies(deptype="link"):
            if not dependency.external:
                includes.append(dependency.prefix.include)
                libraries += [dependency.prefix.lib, dependency.prefix.lib64]
        for use in ("repo_env", "action_env"):
            options += [f"--{use}=C_INCLUDE_PATH={':'.join(includes)}"] if includes else []
        options += [f"--linkopt={flag}{path}" for path in libraries for flag in ("-L", "-Wl,-rpath,")]
        Executable("deploy/install")(prefix, *options)
