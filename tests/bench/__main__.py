"""`make bench` compares with kube-scheduler. `make bench ARGS="startup packing"` runs others."""

import pkgutil
import subprocess
import sys

from tests import bench

known = [
    each.name for each in pkgutil.iter_modules(bench.__path__) if not each.name.startswith("_")
]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"there is no benchmark {unknown.pop()}; there are: {', '.join(known)}")
for name in sys.argv[1:] or ["ratios"]:
    print(f"\n== {name}", flush=True)
    # A process for each, so that none inherits another's caches or memory.
    subprocess.run(
        [sys.executable, "-c", f"from tests.bench.{name} import main; main()"], check=True
    )
