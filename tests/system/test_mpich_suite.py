"""MPICH's pt2pt, datatype, rma, coll and io tests pass over Belay wherever they do on stock Open MPI.

The suite comes from Debian's source package, and is built in the user's cache. Without --full, every eighth test runs,
on one node and on two in turn, of those that are not marked as long or large.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import gib_available

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "belay/mpich-suite"
DIRECTORIES = ("pt2pt", "datatype", "rma", "coll", "io")
SAMPLE_STRIDE = 8
TOO_LONG_FOR_THE_SAMPLE = {"allred", "bcast"}
SECONDS_DEFAULT = 180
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


@functools.cache
def suite():
    if not (CACHE / "ready").exists():
        shutil.rmtree(CACHE, ignore_errors=True)
        CACHE.mkdir(parents=True)
        fetch_source()
        (root,) = CACHE.glob("mpich-*/test/mpi")
        compilers = ["CC=mpicc.openmpi", "MPICC=mpicc.openmpi", "CPPFLAGS=-DOMPI_OMIT_MPI1_COMPAT_DECLS=0"]
        features = ["--disable-fortran", "--disable-cxx", "--enable-strictmpi", "--enable-large-tests"]
        must_run("./configure", *compilers, *features, cwd=root)
        must_run("make", "-j2", "-C", "dtpools", cwd=root)
        must_run("make", "-j2", "-C", "util", cwd=root)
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


def pytest_generate_tests(metafunc):
    cases = read_cases()
    if not metafunc.config.getoption("--full"):
        cases = [case for case in cases if not case[4].keys() & {"mem", "timeLimit", "xfail"}]
        cases = [case for case in cases if case[1] not in TOO_LONG_FOR_THE_SAMPLE][::SAMPLE_STRIDE]
    runs = [(case, 1 + number % 2) for number, case in enumerate(cases)]
    if metafunc.config.getoption("--full"):
        runs = [(case, nodes) for case in cases for nodes in (1, 2) if nodes <= case[2]]
    ids = [f"{case[0]}/{case[1]}-n{case[2]}-nodes{nodes}-" for case, nodes in runs]
    metafunc.parametrize("case, nodes", runs, ids=ids)


def passes(process, seconds):
    try:
        return process.finish(None, seconds).status == 0 and "No Errors" in process.stdout
    except subprocess.TimeoutExpired:
        process.popen.terminate()
        process.finish(None)
        return False


def test_passes_wherever_stock_open_mpi_does(box, case, nodes):
    directory, name, ranks, arguments, settings = case
    if float(settings.get("mem", 0)) > 0.9 * gib_available():
        pytest.skip(f"it needs {settings['mem']} GiB of memory")
    if run("make", name, cwd=suite() / directory).returncode != 0:
        pytest.skip("it does not build against Open MPI 4.1")
    shutil.copy(suite() / directory / name, box.work)
    command = [f"./{name}", *arguments]
    seconds = SECONDS_IF_EXPECTED_TO_FAIL if "xfail" in settings else int(settings.get("timeLimit", SECONDS_DEFAULT))
    ours = box.start(ranks, *command, options=box.hosts("a", "b") if nodes == 2 else [])
    if not passes(ours, seconds):
        assert not passes(box.mpirun(ranks, *command), seconds), f"{ours.stdout[-2000:]}\n{ours.stderr[-2000:]}"
        pytest.skip("it fails on stock Open MPI too")
