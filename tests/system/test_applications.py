"""Debian's builds of codes that live by their files. Each is saved, left to run on, killed and restarted at random
moments, and must end with the results and the files of an unbroken run."""

import os
import re
import signal
import time
from dataclasses import dataclass

import pytest
from harness import SOURCE
from recovering import ROLLED_BACK, wait_for_notice
from trees import remove_tree, snapshot

KILLS = 3
CAVITY = """cp -r /usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity/* .
    sed -i 's/(20 20 1)/(60 60 1)/' system/blockMeshDict
    sed -i 's/^deltaT.*/deltaT 0.001;/; s/^purgeWrite.*/purgeWrite 5;/' system/controlDict
    echo 'FoamFile {version 2; format ascii; class dictionary; object decomposeParDict;}
        numberOfSubdomains 2; method simple; coeffs {n (2 1 1);}' \\
        >system/decomposeParDict
    blockMesh && decomposePar"""
ENVIRONMENT = {"WM_PROJECT_DIR": "/usr/share/openfoam"}


@dataclass
class Application:
    command: str
    results: str  # the lines of its output that have them
    varying: str = "$^"  # the files whose contents differ between any two runs, most because they hold a date
    setup: str = ":"
    noise: float = 0  # by which the results of two unbroken runs differ


APPLICATIONS = {
    "Quantum ESPRESSO": Application("pw.x -in silicon.in", r"^! .*|Entering Dynamics.*", r"\.xml$"),
    "h5py": Application("/usr/bin/python3 rows.py", r"^rows .*"),
    "NWChem": Application(
        "nwchem.openmpi ammonia.nw", r"Total MP2 energy.*|^ +\d [NH](?: +-?\d+\.\d+){6}", r"\.(?!nw$)", noise=1e-9
    ),
    "OpenFOAM": Application("icoFoam -parallel", r"^Time = .*|Courant.*", setup=CAVITY),
    "CP2K": Application("cp2k.popt -i water.inp", r"ENERGY\| .*|MD\| Step number.*", r"\.(ener|restart)"),
}
IN_CI = ["Quantum ESPRESSO"]


class Trial:
    def __init__(self, box, application):
        self.box, self.application, self.case = box, application, box.work / "case"

    def start(self, *options):
        if self.case.exists():
            remove_tree(self.case)
        words = self.application.command.split()
        inputs = [SOURCE / "tests/system/real" / word for word in words if "/" not in word]
        self.box.spawn("mkdir", self.case).finish()
        for path in filter(os.path.exists, inputs):
            self.box.write(f"case/{path.name}", path.read_text())
        self.box.spawn("sh", "-ec", self.application.setup, cwd=self.case, env=ENVIRONMENT).finish()
        return self.box.start(2, *words, options=options, cwd=self.case, env=ENVIRONMENT)

    def results(self, output):
        return re.findall(self.application.results, output, re.MULTILINE)

    def agree(self, first, second):
        """With noise, a last digit may round the other way."""
        noise = self.application.noise
        return first == second or noise > 0 and all(
            a == b or abs(float(a) - float(b)) < max(noise, 1.5 * 10 ** -len(a.split(".")[1]))
            for a, b in zip(first.split(), second.split(), strict=True)
        )

    def files(self):
        found = snapshot(self.case)
        return {name: None if re.search(self.application.varying, name) else found[name] for name in found}


@pytest.mark.parametrize("name", APPLICATIONS)
def test_results_and_files_are_those_of_an_unbroken_run(box, dice, full, name):
    if not full and name not in IN_CI:
        pytest.skip("it is a large package, and runs with --full")
    trial = Trial(box, APPLICATIONS[name])
    output = trial.start().finish().stdout
    results, files, lines = trial.results(output), trial.files(), output.count("\n")
    assert len(results) > 10

    def go_on(job, least):
        job.wait_for_output("\n", job.stdout.count("\n") + int(dice.uniform(least, 0.1) * lines))
        time.sleep(dice.uniform(0, 0.03))

    for recovery in ["none", "restart"] * (3 if full else 1):
        job = trial.start("--recovery", recovery)
        for kill in range(1, KILLS + 1):
            go_on(job, 0.05)
            box.belay("checkpoint", "job")
            go_on(job, 0.02)
            if recovery == "none":
                box.kill_ranks(job)
                job = box.restart(cwd=trial.case)
            else:
                os.kill(dice.choice(box.rank_pids()), signal.SIGKILL)
                wait_for_notice(job, ROLLED_BACK, kill)
            mark = len(job.stdout)
        last = trial.results(job.finish().stdout[mark:].partition("\n")[2])
        assert len(last) > 1 and [pair for pair in zip(last, results[-len(last):]) if not trial.agree(*pair)] == []
        assert trial.files() == files and "warning" not in job.stderr
