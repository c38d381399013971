"""Programs in other languages, and GROMACS: each runs on past a checkpoint, and is then restarted from it."""

import shutil

import pytest
from harness import SOURCE, wait_until

BUILDS = {
    "steps.f90": "mpifort.openmpi -fopenmp -O1 steps.f90 -o steps",
    "steps.cc": "mpicxx.openmpi -std=c++17 -DOMPI_SKIP_MPICXX -O1 steps.cc -o steps",
    "steps.py": """printf '#!/bin/sh\\nexport A=$(uname)\\nexec /usr/bin/python3 steps.py\\n' >steps; chmod +x steps""",
}
THREADS = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}

WATER = '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[system]\nwater\n[molecules]\n'
PARAMETERS = """nsteps=1500 dt=0.002 coulombtype=PME rcoulomb=0.8 rvdw=0.8 tcoupl=v-rescale tc-grps=System tau-t=0.1
ref-t=300 ld-seed=1 gen-vel=yes gen-seed=1 nstxout=100 nstenergy=100 nstlog=100""".replace(" ", "\n")


def take(box, *names):
    contents = [(box.work / name).read_bytes() for name in names]
    for name in names:
        (box.work / name).unlink()
    return contents


@pytest.mark.parametrize("source", BUILDS)
def test_files_are_those_of_an_unbroken_run(box, source):
    shutil.copy(SOURCE / "tests/system/real" / source, box.work)
    box.spawn("sh", "-c", BUILDS[source]).finish()
    job = box.start(2, "./steps", env=THREADS)
    job.wait_for_output("halfway")
    box.belay("checkpoint", "job")
    box.write("go")
    job.finish()
    (box.work / "steps").rename(box.work / "original")
    box.write("steps", "rebuilt")
    assert "cut back" in box.rerun().finish().stderr
    restarted = take(box, "text", "binary")
    box.mpirun(2, "./original", env=THREADS).finish()
    assert restarted == take(box, "text", "binary")


@pytest.mark.slow
def test_gromacs_matches_an_unbroken_run(box):
    box.write("topol.top", WATER)
    box.write("grompp.mdp", PARAMETERS)
    box.spawn("gmx", "solvate", "-cs", "spc216.gro", "-box", 2.4, "-o", "conf.gro", "-p", "topol.top").finish()
    box.spawn("gmx", "grompp").finish()
    mdrun = ["gmx_mpi", "mdrun", "-reprod", "-ntomp", 1]
    results = ("traj.trr", "ener.edr", "confout.gro")
    box.mpirun(2, *mdrun).finish()
    unbroken = take(box, *results)
    job = box.start(2, *mdrun)
    trajectory = box.work / "traj.trr"
    wait_until(lambda: trajectory.exists() and trajectory.stat().st_size > len(unbroken[0]) / 8, "some frames")
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    box.restart().finish()
    assert take(box, *results) == unbroken
