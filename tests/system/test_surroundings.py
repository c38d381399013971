"""What has changed around a job when it is restarted: time, files, name services and the kernel."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import BELAY, PREFIX, SOURCE, program, wait_until
from network import descriptors

FILES = program("process_files")
CLOCKS = program("process_clocks")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "belay"
DOWNTIME = 3


def laps(output):
    return [[float(word) for word in line.split()] for line in re.findall(r"^lap (.*)\n", output, re.MULTILINE)]


def stop_after_a_lap(box, job):
    job.wait_for_output("lap")
    box.belay("checkpoint", "job", "--stop")
    return job.finish(75).stdout


def test_clocks_leave_out_the_downtime_and_timers_and_waits_go_on(box):
    job = box.start(1, CLOCKS)
    for _ in range(2):
        stop_after_a_lap(box, job)
        offset = time.monotonic()
        time.sleep(DOWNTIME)
        job = box.restart()
    began = int(time.time())
    box.write("stop")
    monotonic, wall, coarse = laps(job.finish().stdout)[-1]
    assert offset - 60 < monotonic < time.monotonic() - 2 * DOWNTIME
    assert began - 1 <= wall <= time.time() and began - 1 <= coarse <= time.time()


@pytest.mark.slow
def test_job_moves_to_another_kernel_and_cpu_and_back(box):
    script = f"""
        {BELAY} restart ck >guest.out &
        until grep -q lap guest.out || ! kill -0 $!; do sleep 0.2; done
        {BELAY} checkpoint job --stop; wait; uname -r; cat guest.out; {BELAY} restart native 2>&1"""
    job = box.spawn_belay("run", "-n", 1, "--name", "job", "--dir", "native", CLOCKS)
    stop_after_a_lap(box, job)
    before = stop_after_a_lap(box, box.start(2, CLOCKS, options=["--portable"]))
    as_owner = ["setpriv", f"--reuid={box.uid}", "--clear-groups"] if os.geteuid() == 0 else []
    box.root.chmod(0o755)
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    script = script if has_avx512 else script.rpartition(";")[0]
    command = [SOURCE / "tests/softroce-vm", "--timeout", "400", "--", *as_owner, "sh", "-c", script]
    guest = subprocess.run(command, cwd=box.work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert "checkpoint 2 of job" in guest and os.uname().release not in guest, guest
    assert not has_avx512 or re.search("saved on a CPU with .*, which this one lacks", guest)
    box.write("stop")
    after = box.restart().finish().stdout
    assert after.count("passed") == 2
    assert laps(before)[0][0] < laps(guest)[0][0] < laps(after)[-1][0] < laps(before)[0][0] + 400
    assert all(laps(before)[0][1] - 5 <= wall <= time.time() + 5 for wall in laps(guest)[0][1:])


def test_lazy_binding_leaves_room_for_the_widest_registers(box):
    """A portable job may go on where XSAVE writes 2688 bytes."""
    assert int(box.start(1, program("lazy_binding"), options=["--portable"]).finish().stdout) > 2688 + 128


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for a pid namespace")
def test_new_thread_with_a_restored_ones_id_shares_nothing_with_it(box):
    def after(processes):
        script = f'for i in $(seq {processes}); do /bin/true; done; setpriv --reuid={box.uid} --clear-groups "$@"'
        return {"through": ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"], "user": 0}

    box.belay("run", "-n", 1, "--dir", "ck", program("process_state"), "new_thread_gets_an_old_id", **after(400))
    box.forget_finish()
    assert box.belay("restart", "ck", **after(0)).stdout == "restarted\nmet\npassed\n"


def test_snapshot_holds_no_descriptor_on_a_kernel_without_close_range(box):
    def of_a_snapshot():
        with contextlib.suppress(OSError):
            held = [set(descriptors(pid).values()) for pid in box.pids_of("belay-snapshot")]
            return next((names for names in held if any(name.endswith("/pagemap") for name in names)), None)

    command = [program("deny_attach"), "close_range", program("process_memory"), 256, "random"]
    job = box.start(1, *command, options=["--every", "50ms"])
    held = wait_until(of_a_snapshot, "a snapshot that is being written")
    assert [name[:5] for name in held if not name.startswith("/proc/")] == ["pipe:"]
    box.write("stop")
    job.finish()


def test_copy_over_the_program_does_not_change_a_restored_job(box):
    (box.root / "lib").symlink_to(PREFIX / "lib")
    copy = shutil.copy(CLOCKS, box.work)
    stop_after_a_lap(box, box.start(1, copy))
    job = box.restart()
    job.wait_for_output("lap")
    Path(copy).write_bytes(b"\xcc" * os.path.getsize(copy))
    job.wait_for_more("lap")
    box.write("stop")
    assert "passed" in job.finish().stdout


def contents(box, *names):
    return [(box.work / name).read_text() for name in names]


def test_library_is_loaded_after_a_restart(box):
    box.start(1, FILES, "loads_a_library_afterwards").finish()
    assert box.rerun().finish().stdout == "passed\n"


def unpacked_nscd():
    """Installing it would change how this machine looks names up."""
    directory = CACHE / "nscd"
    if not (directory / "usr/sbin/nscd").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        libc = subprocess.check_output(["dpkg-query", "-W", "-f", "${Version}", "libc6:amd64"], text=True)
        script = f"{{ apt-get -qq download nscd={libc} || apt-get -qq download nscd; }} && dpkg -x ./*.deb ."
        subprocess.run(["sh", "-c", script], cwd=directory, check=True)
    return directory


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for a mount namespace")
def test_name_lookups_and_syslog_work_across_a_restart_with_nscd_running(box):
    nscd = unpacked_nscd()
    box.write("nscd.conf", "enable-cache passwd yes\nshared passwd yes\npersistent passwd yes\n")
    # Each run has a new nscd, and a /dev, /run and /var/cache that nobody else sees.
    script = f"""set -e; mkdir -p {box.root}/dev; mount -t tmpfs none {box.root}/dev
        cp -a /dev/null /dev/zero /dev/urandom /dev/ptmx {box.root}/dev; mkdir {box.root}/dev/pts
        mount --bind /dev/pts {box.root}/dev/pts; mount --move {box.root}/dev /dev
        for d in /run /var/cache; do mount -t tmpfs none $d; mkdir $d/nscd; done; mkdir -p /run/systemd/journal
        socket=/run/systemd/journal/dev-log; ln -s $socket /dev/log
        /usr/bin/python3 -c 'if 1:
            import os, socket, sys
            log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); log.bind(sys.argv[1])
            os.chmod(sys.argv[1], 0o666)
            while True: print(log.recv(999).decode(), flush=True)' $socket >>syslog & logger=$!
        {nscd}/usr/sbin/nscd -F -f nscd.conf & cache=$!
        trap 'kill $logger $cache; wait' EXIT
        until test -S /run/nscd/socket && test -w $socket; do sleep 0.01; done; sleep 0.1
        setpriv --reuid={box.uid} --clear-groups "$@"
        until tail -n 1 syslog | grep -q after; do sleep 0.01; done; echo >>syslog"""
    inside = {"through": ["unshare", "--mount", "sh", "-c", script, "sh"], "user": 0}
    first = box.belay("run", "-n", 1, "--dir", "ck", FILES, "uses_names_and_syslog", **inside)
    assert "nscd's cache is mapped before" in first.stdout
    again = box.belay("restart", "ck", "--generation", 1, "--force", **inside)
    assert again.stdout == "nscd's cache is mapped after\npassed\n"
    assert contents(box, "syslog")[0].count("after the checkpoint") == 2


def test_gdb_gives_a_backtrace_of_a_restored_rank(box):
    job = box.start(2, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 2)
    box.belay("checkpoint", "job", "--stop")
    job = box.restart()
    wait_until(lambda: any(j["ranks"][1]["state"] == "running" for j in box.jobs()), "the ranks to run")
    advice = re.search(r"`(gdb .*?) PROGRAM PID`", (SOURCE / "docs/checkpoints.md").read_text())[1]
    command = f"{advice} -batch -ex 'thread apply all bt' {program('mpi_cases')} {box.rank_pids()[1]}"
    trace = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=100)
    if "ptrace: Operation not permitted" in trace.stderr:
        pytest.skip("this machine does not let gdb attach")
    assert re.search(r"in P?MPI_\w+ .* main \(.*mpi_cases.c", trace.stdout, re.DOTALL), trace.stdout + trace.stderr
    box.write("stop")
    job.finish()
