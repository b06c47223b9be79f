"""`python -m tests.e2e [pytest arguments]`: run the end-to-end tests in a sandbox."""

import os
import sys
from pathlib import Path

from tests.e2e import programs, sandbox

if sys.platform != "linux" or os.geteuid() != 0:
    sys.exit("The end-to-end tests need root on Linux, to make namespaces and cgroups.")
programs.install_all()
pytest = [sys.executable, "-m", "pytest", "-o", f"testpaths={Path(__file__).parent}"]
sys.exit(sandbox.run([*pytest, "-p", "no:cacheprovider", *sys.argv[1:]]))
