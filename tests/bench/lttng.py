"""An LTTng session daemon of the benchmark's own, to measure LTTng's cyg-profile library against."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import timing


@contextmanager
def session(home: Path) -> Iterator[list[str]]:
    """Traces function events into home/trace, losing none. Yields what to put before a command."""
    home.mkdir(mode=0o777)
    home.chmod(0o777)
    # Root would ignore LTTNG_HOME, and use the machine's daemon.
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
    prefix = [*as_user, "env", f"LTTNG_HOME={home}", "LTTNG_UST_ALLOW_BLOCKING=1"]
    with subprocess.Popen([*prefix, "lttng-sessiond", "--no-kernel", "--quiet"], cwd=home) as daemon:
        try:
            client = [*prefix, "lttng", "--no-sessiond"]
            for _ in range(200):
                if (
                    subprocess.run([*client, "list"], cwd=home, capture_output=True, check=False).returncode
                    == 0
                ):
                    break
                time.sleep(0.05)
            for line in [
                f"create bench --output={home}/trace",
                "enable-channel -u --subbuf-size=4M --num-subbuf=8 --blocking-timeout=inf calls",
                "enable-event -u -c calls lttng_ust_cyg_profile:*,lttng_ust_statedump:*",
                "add-context -u -c calls -t vpid -t vtid -t procname",
                "start",
            ]:
                timing.run([*client, *line.split()], home)
            yield [*prefix, "LD_PRELOAD=liblttng-ust-cyg-profile.so.1"]
            timing.run([*client, "destroy"], home)
        finally:
            daemon.terminate()
