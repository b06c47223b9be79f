"""`python -m tests.deploy [pytest arguments]`.

In a sandbox apart from that of tests/e2e, because the chart brings the node's one agent.
"""

import os
import sys
from pathlib import Path

from tests.deploy import programs
from tests.e2e import sandbox

if sys.platform != "linux" or os.geteuid() != 0:
    sys.exit("The end-to-end tests need root on Linux, to make namespaces and cgroups.")
programs.install_all()
pytest = [sys.executable, "-m", "pytest", "-o", f"testpaths={Path(__file__).parent}"]
sys.exit(sandbox.run([*pytest, "-p", "no:cacheprovider", *sys.argv[1:]]))
