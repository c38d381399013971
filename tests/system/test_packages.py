"""The tarball, and what the Debian package holds. The guest installs that one."""

import re
import subprocess

import pytest
from harness import PREFIX, SOURCE, program, read_proc
from test_checkpoint import assert_same_as_unbroken


@pytest.fixture
def unpacked(box):
    box.spawn("tar", "-xzf", PREFIX / "packages/belay.tar.gz", "-C", box.root).finish()
    return next(box.root.glob("belay-*")).rename(box.root / "moved")


def in_module(box, tree, script):
    load = f". /usr/share/modules/init/bash; module use {tree}/share/modulefiles; module load belay"
    return box.spawn("bash", "-ec", f"{load}; {script}")


def test_moved_tarball_saves_and_restarts_a_job_with_its_own_libraries_and_the_hosts_mpi_and_verbs(box, unpacked):
    job = in_module(box, unpacked, f"exec belay run -n 2 --name job --dir ck {program('mpi_churn')}")
    job.wait_for_output("step", 3)
    for name in ("belay", "belay-ckptd", "belayd"):
        mapped = set(re.findall(r"(/\S+/lib[a-z][^/\s]*\.so\S*)", read_proc(box.pid_of(name), "maps")))
        hosts = {re.search(r"/lib([a-z]+)[^/]*$", path)[1] for path in mapped if not path.startswith(str(unpacked))}
        # ckptd also loads the plugins of the host's hwloc.
        assert mapped and (name == "belay-ckptd" or hosts <= {"c", "m", "ibverbs", "nl"})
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
