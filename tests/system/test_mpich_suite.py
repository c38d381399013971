"""MPICH's pt2pt, datatype, rma, coll, io and spawn tests pass over Belay wherever they do on the same MPI without it.

The suite comes from Debian's source package, and is built in the user's cache. Without --full, a sample runs,
on one node and on two in turn, of those that are not marked as long or large.
pytest.ini has markers for parts of the whole.
"""

import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import gib_available
from mpis import ALL, RELATIVES, build_options, locked, own_launcher

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "belay/mpich-suite"
DIRECTORIES = ("pt2pt", "datatype", "rma", "coll", "io", "spawn")
SAMPLE_STRIDES = {"openmpi4": 47, "mpich5": 97, "openmpi5": 101}
TOO_LONG_FOR_THE_SAMPLE = {"allred", "bcast", "spawn_rootargs"}
LEFT_OUT = {
    ("", "namepub"): "Belay has no name service",
    ("", "cancelrecv"): "it cancels a send, which fails without Belay too, and with it waits for the receive",
    ("", "scancel_unmatch"): "it cancels a send, which fails without Belay too; what follows depends on timing",
    ("openmpi", "spaiccreate"): "Open MPI refuses an intercommunicator as a bridge, with or without Belay",
    ("intel", "p_order"): "Intel MPI mixes up persistent collectives that start in another order, without Belay too",
    ("intel", "atomic_get_short_int"): "Intel MPI garbles MPI_SHORT_INT, without Belay too; how often varies",
    ("openmpi", "rqstatus"): "it reads a field that Open MPI does not set, with or without Belay",
    ("openmpi", "win_info"): "without Belay too, Open MPI does not give back hints that it ignores",
}
STOCK_PROVIDER = {
    "openmpi4": {"OMPI_MCA_osc": "pt2pt,sm"},  # with Debian's choice, MPI_Win_create fails on one node
    "mpich5": {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"},
    "intel": {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "I_MPI_FABRICS": "ofi"},
    "debian-mpich": {"UCX_TLS": "sm,self"},
}
STOCK_PROVIDER["mpich4"] = STOCK_PROVIDER["mvapich"] = STOCK_PROVIDER["mpich5"]
PASSES = "it passes"
GIB_FOR_OTHER_TESTS = 4
SECONDS_DEFAULT = 180
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))  # the suite's limits are for a case that runs alone
SECONDS_IF_EXPECTED_TO_FAIL = 10  # those that cancel sends hang under every MPI here


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def must_run(*command, cwd):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout[-3000:]}"
    return result.stdout


def fetch_source():
    """With a source list of our own, for the mirror that this machine's packages come from."""
    targets = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Codename: bookworm"]
    mirrors = must_run(*targets, cwd=CACHE).split()
    assert mirrors, "apt knows no Debian 12 mirror; run apt-get update"
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (CACHE / "sources.list").write_text(f"deb-src [signed-by={keyring}] {mirrors[0]} bookworm main\n")
    (CACHE / "lists/partial").mkdir(parents=True)
    private = {
        "Etc::SourceList": CACHE / "sources.list",
        "Etc::SourceParts": "/dev/null",
        "State::Lists": CACHE / "lists",
    }
    apt = ["apt-get", f"-oDir::Cache={CACHE}", *(f"-oDir::{name}={value}" for name, value in private.items())]
    must_run(*apt, "update", cwd=CACHE)
    must_run(*apt, "source", "mpich", cwd=CACHE)


def configure(root, compiler):
    compilers = [f"CC={compiler}", f"MPICC={compiler}", "CPPFLAGS=-DOMPI_OMIT_MPI1_COMPAT_DECLS=0"]
    features = ["--disable-fortran", "--disable-cxx", "--enable-strictmpi", "--enable-large-tests"]
    must_run("./configure", *compilers, *features, cwd=root)
    must_run("make", "-j2", "-C", "dtpools", cwd=root)
    must_run("make", "-j2", "-C", "util", cwd=root)


@functools.cache
def suite_for(mpi):
    """A copy for each MPI, beside the first."""
    root = suite() if mpi == "openmpi4" else suite().with_name(mpi)
    if root != suite() and not (root / "ready").exists():
        shutil.rmtree(root, ignore_errors=True)
        must_run("cp", "-a", suite(), root, cwd=CACHE)
        must_run("make", "-j2", "distclean", cwd=root)
        compiling, linking = build_options(mpi)
        (root / "mpicc").write_text(f'#!/bin/sh\nexec gcc {shlex.join(compiling)} "$@" {shlex.join(linking)}\n')
        (root / "mpicc").chmod(0o755)
        configure(root, root / "mpicc")
        (root / "ready").touch()
    return root


def build(mpi, directory, name):
    """Returns the program, or None if it does not build."""
    with locked(CACHE / mpi):  # against other workers
        place = suite_for(mpi) / directory
        return place / name if run("make", name, cwd=place).returncode == 0 else None


@functools.cache
def suite():
    with locked(CACHE):  # every worker collects the cases
        if not (CACHE / "ready").exists():
            shutil.rmtree(CACHE, ignore_errors=True)
            CACHE.mkdir()
            fetch_source()
            configure(next(CACHE.glob("mpich-*/test/mpi")), "mpicc.openmpi")
            (CACHE / "ready").touch()
    return next(CACHE.glob("mpich-*/test/mpi"))


def read_cases():
    """Lines that differ only in MPICH's own settings are one case."""
    cases = {}
    for directory in DIRECTORIES:
        for listing in sorted(set((suite() / directory).glob("testlist*")) - set(suite().glob("*/testlist.[ig]*"))):
            for words in (line.split() for line in listing.read_text().splitlines() if line.strip()[:1] not in "#"):
                settings = [word.split("=", 1) for word in words[2:] if "=" in word]
                arguments = tuple(value for key, value in settings if key == "arg")
                cases.setdefault((directory, words[0], int(words[1]), arguments), dict(settings))
    return [(*key, settings) for key, settings in cases.items()]


def is_large(case):
    return bool(case[4].keys() & {"mem", "timeLimit"})


def choose_runs(mpi, full):
    cases = [case for case in read_cases() if mpi == "openmpi4" or case[0] != "datatype"]
    if full and mpi == "openmpi4":
        return [(mpi, case, nodes) for case in cases for nodes in (1, 2) if nodes <= case[2]]
    if not full:
        cases = [case for case in cases if not is_large(case) and "xfail" not in case[4]]
        cases = [case for case in cases if case[1] not in TOO_LONG_FOR_THE_SAMPLE][:: SAMPLE_STRIDES[mpi]]
    return [(mpi, case, 1 + n % 2) for n, case in enumerate(cases)]


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    full = metafunc.config.getoption("--full")
    runs = [run for mpi in ALL + RELATIVES * full for run in choose_runs(mpi, full)]
    ids = [f"{mpi}-{case[0]}/{case[1]}-n{case[2]}-nodes{nodes}-" for mpi, case, nodes in runs]
    first_runs = {(run[0], *run[1][:2]): run for run in reversed(runs) if not is_large(run[1])}

    def marks(run):
        is_first = first_runs.get((run[0], *run[1][:2])) is run
        if float(run[1][4].get("mem", 0)) > GIB_FOR_OTHER_TESTS / 2:
            return [pytest.mark.large, pytest.mark.hungry]
        return pytest.mark.large if is_large(run[1]) else pytest.mark.once if is_first else ()

    marked = [pytest.param(*run, marks=marks(run)) for run in runs]
    metafunc.parametrize("mpi, case, nodes", marked, ids=ids)


def outcome(process, seconds):
    """How it ended, in words that are the same under every launcher."""
    try:
        process.finish(None, seconds)
    except subprocess.TimeoutExpired:
        process.popen.send_signal(signal.SIGINT)
        process.finish(None)
        return "it hangs"
    if process.status == 0 and "No Errors" in process.stdout:
        return PASSES
    text = process.stdout + process.stderr
    if found := re.search(r"Found \d+ errors", text):
        return found[0].lower()
    if fatal := re.search(r"An error occurred in (\w+)|Fatal error in (\w+)", text):
        return f"{fatal[1] or fatal[2]} fails"
    if crash := re.search(r"signal (6|7|8|11)\b", text):
        return f"it dies of signal {crash[1]}"
    return f"it exits with {process.status}"


@pytest.mark.parametrize("mpi", ALL + RELATIVES)
def test_the_stock_mpi_can_pass(box, mpi, full):
    """Or every failure would be excused."""
    if mpi in RELATIVES and not full:
        pytest.skip("the suite is built for this MPI only with --full")
    for directory, name in (("pt2pt", "sendall"), ("rma", "test1")):
        assert (built := build(mpi, directory, name)), f"`make {name}` fails in {suite_for(mpi) / directory}"
        shutil.copy(built, box.work)
        stock = box.spawn(*own_launcher(mpi, 2), f"./{name}", env=STOCK_PROVIDER.get(mpi))
        assert outcome(stock, SECONDS_DEFAULT) == PASSES


def test_passes_wherever_the_stock_mpi_does(box, mpi, case, nodes):
    directory, name, ranks, arguments, settings = case
    gib = float(settings.get("mem", 0))
    if gib > 0 and gib + GIB_FOR_OTHER_TESTS > gib_available():
        pytest.skip(f"it needs {gib} GiB of memory")
    if not (built := build(mpi, directory, name)):
        pytest.skip("it does not build against this MPI")
    if (mpi, directory) == ("debian-mpich", "spawn") and name != "pgroup_intercomm_test":  # which opens no port
        pytest.skip("an MPICH 4.0 for UCX has no ports, with or without Belay")
    for (family, program), reason in LEFT_OUT.items():
        if mpi.startswith(family) and program == name:
            pytest.skip(reason)
    shutil.copy(built, box.work)
    command = [f"./{name}", *arguments]
    limit = int(settings.get("timeLimit", SECONDS_DEFAULT)) * WORKERS
    seconds = SECONDS_IF_EXPECTED_TO_FAIL if "xfail" in settings else limit
    # Without room in the universe, a test of spawning passes and does nothing.
    ours = box.start(ranks, *command, options=["-usize", 64, *(box.hosts("a", "b") if nodes == 2 else [])])
    if (failure := outcome(ours, seconds)) != PASSES:
        room = (["--host", "localhost:64"] if "openmpi" in mpi else ["-usize", 64]) * (directory == "spawn")
        stock = box.spawn(*own_launcher(mpi, ranks), *room, *command, env=STOCK_PROVIDER.get(mpi))
        assert outcome(stock, seconds) == failure, f"{ours.stdout[-2000:]}\n{ours.stderr[-2000:]}"
        pytest.skip(f"without Belay too, {failure}")
