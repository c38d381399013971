"""libFuzzer, with ASan and UBSan, on each parser that Belay has of its own.

Each starts from tests/fuzz/corpus, which has an input on each line, in base 64. With BELAY_FUZZ_KEEP=1 a run writes
back the fewest inputs that reach all the code that it has reached.
"""

import base64
import functools
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import SOURCE, program

ENGINE = ["daemon/engine/*.c", "daemon/log.c"]
TARGETS = {
    "control": ["daemon/[!m]*.c", "daemon/engine/*.c", "driver/*.c", "driver/tcp/*.c"],
    "wire": [*ENGINE, "tests/fuzz/rig.c"],
    "rings": [*ENGINE, "tests/fuzz/rig.c"],
    "pmi": ["ckptd/streams/pmi_*.c", "ckptd/files/base/map.c", "ckptd/relay/bytes.c"],
    "manifest": [],
    "image": [],
}
CLANG = ["clang", "-std=gnu11", "-D_GNU_SOURCE", "-g", "-O1", "-w", f"-I{SOURCE}", "-fno-sanitize-recover=all"]
LIBRARIES = "-lev -lm -lnuma -lsodium -ljansson -lxxhash".split()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")

    @functools.cache
    def compile_once(path):
        target = directory / f"{str(path.relative_to(SOURCE)).replace('/', '-')}.o"
        subprocess.run([*CLANG, "-fsanitize=fuzzer-no-link,address,undefined", "-c", path, "-o", target], check=True)
        return target

    return compile_once


@pytest.mark.parametrize("target", TARGETS)
def test_fuzz(box, compiled, dice, full, target):
    patterns = [f"tests/fuzz/{target}.c", "proto/**/*.c", *TARGETS[target]]
    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compiled, [path for pattern in patterns for path in SOURCE.glob(pattern)]))
    fuzzer, corpus = box.root / "fuzzer", box.root / "corpus"
    subprocess.run([*CLANG, "-fsanitize=fuzzer,address,undefined", *objects, "-o", fuzzer, *LIBRARIES], check=True)
    corpus.mkdir()
    kept = SOURCE / "tests/fuzz/corpus" / target
    if target == "manifest":  # from a real job, since a checksum stands between any other and the parser
        box.start(1, program("process_state"), "threads", options=["--local-dir", "local", "--trace"]).finish()
        (corpus / "seed").write_bytes(next(box.work.glob("ck/*/manifest.json")).read_bytes())
    else:
        for number, line in enumerate(kept.read_text().split()):
            (corpus / str(number)).write_bytes(base64.b64decode(line))
    seconds = int(os.environ.get("BELAY_FUZZ_SECONDS", 300 if full else 2))
    options = [f"-max_total_time={seconds}", f"-seed={dice.randrange(1, 1 << 31)}", "-max_len=4096", "-timeout=20"]
    # clang 14's ASan does not always start under the wider address randomisation of recent kernels.
    command = ["setarch", "-R", fuzzer, *options, "-close_fd_mask=2", "-use_value_profile=1", corpus]
    result = subprocess.run(command, cwd=box.root, capture_output=True, text=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr[-6000:]
    print(re.search(r"#\d+\s+DONE.*", result.stderr)[0])
    assert len(os.listdir(corpus)) > 3
    if os.environ.get("BELAY_FUZZ_KEEP") and kept.exists():
        (fewest := box.root / "fewest").mkdir()
        subprocess.run(["setarch", "-R", fuzzer, "-merge=1", "-use_counters=0", fewest, corpus], check=True)
        kept.write_bytes(b"".join(sorted(base64.b64encode(path.read_bytes()) + b"\n" for path in fewest.iterdir())))
