"""`make chaos`, or `make chaos ARGS="--seed 7 --faults 300"`. Logs are kept if it fails."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.chaos.run import run

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=100)
options = parser.parse_args()
folder = Path(tempfile.mkdtemp(prefix="moorage-chaos-"))
print(f"seed {options.seed}, logs in {folder}", flush=True)
if found := run(folder, options.seed, options.faults, tell=partial(print, flush=True)):
    sys.exit("\n".join(found[:50]))
shutil.rmtree(folder)
print("Nothing was lost, repeated, held twice or read stale.")
