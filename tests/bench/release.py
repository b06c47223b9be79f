"""The core and the start of this checkout against an earlier commit's, turn about.

python -m tests.bench.release [COMMIT [RUNS]]

Each side runs its own `core` and `startup`, on the libraries that are installed here.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.data import ROOT

_SOURCES = ("libs", "services", "schemas")
_MEASURES = "from tests.bench import core, startup; core.main('uniform', 'mixed'); startup.main()"


def main(commit="e57a0e7", runs=3):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for _ in range(int(runs)):
            for name, checkout in ((commit, Path(folder)), ("This checkout", ROOT)):
                print(f"\n{name}:", flush=True)
                _measure(checkout)


def _measure(checkout):
    paths = os.pathsep.join(str(checkout / source) for source in _SOURCES)
    for arguments in (("-m", "compileall", "-q", *_SOURCES), ("-c", _MEASURES)):
        environment = os.environ | {"PYTHONPATH": paths}
        subprocess.run([sys.executable, *arguments], cwd=checkout, env=environment, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
