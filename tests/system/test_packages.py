"""The portable packages on this and other distributions, and what the Debian package holds. The guest installs that."""

import os
import re
import shutil
import subprocess

import portable
import pytest
from harness import PREFIX, SOURCE, program, read_proc, wait_until
from mpis import need_conda_forge
from portable import built_for_any_glibc, inside, package, root_of
from test_checkpoint import STATE_SCENARIOS, assert_same_as_unbroken
from trees import assert_trees_as_unbroken, steps_of


@pytest.fixture
def unpacked(box):
    box.spawn("tar", "-xzf", package("tar.gz"), "-C", box.root).finish()
    return next(box.root.glob("belay-*")).rename(box.root / "moved")


def in_module(box, tree, script):
    load = f". /usr/share/modules/init/bash; module use {tree}/share/modulefiles; module load belay"
    return box.spawn("bash", "-ec", f"{load}; {script}")


def test_moved_tarball_saves_and_restarts_a_job_with_its_own_libraries_and_the_hosts_mpi_and_verbs(box, unpacked):
    job = in_module(box, unpacked, f"exec belay run -n 2 --name job --dir ck {program('mpi_churn')}")
    job.wait_for_output("step", 3)
    in_module(box, unpacked, "belay status").finish()  # which looks for verbs devices
    for name in ("belay", "belay-ckptd", "belayd"):
        mapped = set(re.findall(r"(/\S+/lib[a-z][^/\s]*\.so\S*)", read_proc(box.pid_of(name), "maps")))
        hosts = {re.search(r"/lib([a-z]+)[^/]*$", path)[1] for path in mapped if not path.startswith(str(unpacked))}
        assert mapped and hosts <= {"c", "m", "dl", "pthread", "rt", "util", "ibverbs", "nl"}
        assert ("ibverbs" in hosts) == (name == "belayd")
    rank = read_proc(box.rank_pids()[0], "maps")
    assert f"{unpacked}/lib/libbelay.so" in rank and "/bundled/" not in rank
    in_module(box, unpacked, "belay checkpoint job").finish()
    box.kill_ranks(job)
    restarted = in_module(box, unpacked, "exec belay restart ck")
    restarted.wait_for_output("step", job.stdout.count("step"))
    box.write("stop")
    assert_same_as_unbroken(box, 2, [job.stdout, restarted.finish().stdout])


def test_module_gives_manual_pages_and_a_library_to_build_against(box, unpacked):
    main = "int main(void) { struct belay_endpoint *endpoint; return belay_open(0, 0, &endpoint); }"
    box.write("hello.c", f"#include <belay/belay.h>\n{main}")
    script = "cc hello.c $(pkg-config --cflags --libs belay); belay run -n 2 ./a.out; man -w belayd belayd.conf"
    output = in_module(box, unpacked, script + "; pkg-config --modversion belay").finish().stdout.split()
    assert [page.startswith(str(unpacked)) for page in output[:2]] == [True, True]
    assert output[2] == box.belay("--version").stdout.split()[1]


# The main job, with a wrapper, threads' ids and files in it. It prints each run's output.
MAIN_JOB = """belay=$1 program=$2
"$belay" run -n 2 --name job --dir ck sh -c "$program | tee -a log.\\$BELAY_RANK" >first & job=$!
wait_for() {
    until case $(cat "$1" 2>&1) in *step*step*step*) true ;; *) false ;; esac; do kill -0 $job || exit; sleep 0.05; done
}
wait_for first; "$belay" checkpoint job || exit
: >first; wait_for first; kill -9 $job; wait $job
"$belay" restart ck >second & job=$!
wait_for second; : >stop; wait $job"""


def assert_main_job_survives(box, belay, program, through=(), **options):
    job = box.spawn(*through, "sh", "-c", MAIN_JOB, "sh", belay, program, **options).finish(timeout=600)
    log = "".join((box.work / f"log.{rank}").read_text() for rank in range(2))
    steps = re.findall(r"step (\d+)", log)
    assert len(steps) == len(set(steps)) >= 6
    assert_same_as_unbroken(box, 2, [log])
    return job.stdout


def churn(own_mpi=False):
    return built_for_any_glibc("mpi_churn", own_mpi)


@pytest.mark.parametrize("system", ["glibc-2.28", "bullseye", "trixie"])
def test_tarball_saves_and_restarts_a_job_on_another_distribution(box, unpacked, system, full):
    if system == "bullseye" and not full:
        pytest.skip("it is a large download, and runs with --full")
    there = inside(root_of(system))
    assert_main_job_survives(box, unpacked / "bin/belay", churn(system == "glibc-2.28"), there, user=0)
    found = box.spawn(*there, unpacked / "bin/belay", "doctor", "--report", "--", churn(system == "glibc-2.28"), user=0)
    version = {"glibc-2.28": "2.28", "bullseye": "2.31", "trixie": "2.41"}[system]
    assert re.search(f"glibc +{version}\n", found.finish().stdout)
    assert ("provider" if system == "bullseye" else "own components") in found.stdout  # 4.1.0 has another ompi_op_t
    assert system != "glibc-2.28" or "libibverbs.so.1: cannot open" in found.stdout


@pytest.mark.parametrize(
    "name, scenarios",
    [("process_state", STATE_SCENARIOS), ("process_identity", ["ids", "program_file", "cpu_times", "affinity"])],
)
def test_process_comes_back_whole_under_glibc_2_28(box, name, scenarios):
    there = [*inside(root_of("glibc-2.28")), portable.unpacked() / "bin/belay"]
    for scenario in scenarios:
        command = ["-n", 1, "--bind-to", "none", "--dir", scenario, built_for_any_glibc(name), scenario]
        first = box.spawn(*there, "run", *command, user=0).finish().stdout
        box.forget_finish(scenario)
        assert box.spawn(*there, "restart", scenario, user=0).finish().stdout == first.replace("continued", "restarted")


def test_files_come_back_under_glibc_2_28_with_no_seccomp_listener(box, dice):
    """As on RHEL 8."""
    there = [program("deny_attach"), "seccomp", *inside(root_of("glibc-2.28")), portable.unpacked() / "bin/belay"]
    settings = {"env": {"TREE_SEED": str(dice.randrange(1 << 30)), "TREE_THROUGH_LIBC": "1"}}
    command = ["run", "-n", 3, "--name", "job", "--dir", "ck", built_for_any_glibc("mpi_tree", own_mpi=True)]
    outputs = []
    for _ in range(3):
        job = box.spawn(*there, *(["restart", "ck"] if outputs else command), user=0, **settings)
        job.wait_for_output("step", 8)
        box.belay("checkpoint", "job")
        job.wait_for_output("step", job.stdout.count("step") + 8)
        box.kill_ranks(job)
        outputs.append(job.stdout)
        wait_until(lambda: not box.processes(), "the job to end")
    job = box.spawn(*there, "restart", "ck", user=0)
    wait_until(lambda: max(steps_of(job.stdout), default=0) > max(steps_of(outputs[-1])), "new steps")
    box.write("stop")
    unbroken = [*there, "run", "-n", 3, command[-1]]  # there, since its `cp` and `mv` are other versions
    assert_trees_as_unbroken(box, 3, [*outputs, job.finish().stdout], unbroken, user=0, **settings)


def test_tarball_saves_and_restarts_a_job_on_debian_11s_kernel(box, unpacked, full):
    if not full:
        pytest.skip("it boots another guest, and runs with --full")
    box.root.chmod(0o755)
    as_owner = ["setpriv", f"--reuid={box.uid}", "--clear-groups"] if os.geteuid() == 0 else []
    script = f"uname -a; {unpacked}/bin/belay doctor; exec \"$@\""
    guest = [SOURCE / "tests/softroce-vm", "--", *as_owner, "sh", "-c", script, "sh"]
    settings = {"SOFTROCE_RELEASE": "bullseye", "HOME": os.environ["HOME"]}
    there = {"through": guest, "user": os.geteuid(), "env": settings}
    findings = assert_main_job_survives(box, unpacked / "bin/belay", program("mpi_churn"), **there)
    assert re.search(r"PAGEMAP_SCAN +is missing", findings) and " 5.10." in findings, findings


@pytest.mark.slow
def test_rpm_installs_and_runs_under_glibc_2_28(box):
    root = box.root / "root"
    there = inside(root)
    subprocess.run(["cp", "-a", root_of("glibc-2.28"), root], check=True)
    script = 'mount -t proc none "$1/proc"; rpm --root "$1" --install --nodeps "$2"'  # its shell needs /proc
    install = ["unshare", "--mount", "sh", "-ec", script, "sh", root, package("rpm")]
    assert "scriptlet" not in subprocess.run(install, check=True, capture_output=True, text=True).stderr
    assert (root / "etc/belay/belayd.conf").exists() and (root / "usr/lib64/pkgconfig/belay.pc").exists()
    assert_main_job_survives(box, "/usr/bin/belay", churn(own_mpi=True), there, user=0)


def test_conda_package_installs_and_runs(box, full):
    if not full:
        pytest.skip("its builder is a large download, and it runs with --full")
    need_conda_forge()
    create = ["micromamba", "create", "-qy", "--always-copy", "-p", box.root / "conda", package("conda")]
    subprocess.run(create, check=True, umask=0o022)
    assert_main_job_survives(box, box.root / "conda/bin/belay", program("mpi_churn"))


@pytest.mark.parametrize("how", ["clang", "no Open MPI"])
def test_clone_builds_another_way_and_runs_elsewhere(box, tmp_path, how, full):
    if not full:
        pytest.skip("it is a whole build, and runs with --full")
    subprocess.run(["git", "clone", "-q", SOURCE.as_uri(), tmp_path / "clone"], check=True)
    settings = {**os.environ, "CC": "clang"} if how == "clang" else {**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path)}
    settings.pop("OPENMPI5_HEADERS", None)
    shutil.copy(subprocess.check_output(["pkg-config", "--path", "pmix"], text=True).strip(), tmp_path)
    for name in ("hwloc", "zlib"):  # which that one asks for
        shutil.copy(subprocess.check_output(["pkg-config", "--path", name], text=True).strip(), tmp_path)
    script = f"deploy/install {box.root}/built; status=$?; bazel clean --expunge; exit $status"
    subprocess.run(["sh", "-c", script], cwd=tmp_path / "clone", env=settings, check=True, umask=0o022)
    shutil.rmtree(tmp_path / "clone")
    assert (box.root / "built/lib/belay/openmpi").exists() == (how == "clang")
    assert_main_job_survives(box, box.root / "built/bin/belay", program("mpi_churn"))


def test_debian_package_has_the_whole_tree_and_its_settings():
    listing = subprocess.check_output(["dpkg-deb", "--contents", PREFIX / "packages/belay.deb"], text=True)
    held = {line.split()[5].removesuffix(".gz") for line in listing.splitlines()}
    tree = [path for top in ("bin", "include", "lib", "share") for path in (PREFIX / top).rglob("*") if path.is_file()]
    assert {"./etc/belay/belayd.conf", *(f"./usr/{path.relative_to(PREFIX)}" for path in tree)} <= held
    assert all(" root/root " in line and line[8] != "w" for line in listing.splitlines() if line[0] != "l")


def test_installed_unit_starts_the_installed_daemon():
    unit = (PREFIX / "lib/systemd/system/belayd.service").read_text()
    assert f'ExecStart="{PREFIX}/bin/belayd"' in unit
    packaged = (SOURCE / "deploy/systemd/belayd.service").read_text()
    assert unit.replace(f'"{PREFIX}/bin/belayd"', "/usr/bin/belayd") == packaged
