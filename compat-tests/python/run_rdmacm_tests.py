"""Runs rdma-core's own test_rdmacm.py, from Debian's python3-pyverbs.

Left alone, it skips every test on a software device and does not notice a child that crashed.
"""

import gzip
import importlib
import multiprocessing.context
import os
import signal
import sys
import unittest
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")


def unpack(package: Path) -> None:
    """Leaves out __init__.py, which would import every other test."""
    package.mkdir()
    for file in PACKAGED.glob("[!_]*.py*"):
        text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (package / file.name.removesuffix(".gz")).write_bytes(text)
    sys.path[:0] = [str(package.parent), str(package)]


def use_our_interface(case: unittest.TestCase, device: str, port: int, gid_index: int) -> None:
    case.args.append([device, port, gid_index, os.environ["COMPAT_SERVER_ADDR"], None])


def record_children() -> list[multiprocessing.context.ForkProcess]:
    children = []
    start = multiprocessing.context.ForkProcess.start

    def recording_start(child: multiprocessing.context.ForkProcess) -> None:
        children.append(child)
        start(child)

    multiprocessing.context.ForkProcess.start = recording_start
    return children


def disconnect_jointly(connection: type) -> None:
    """One end's disconnect can cut off the acknowledgement that the other still waits for."""
    disconnect = connection.disconnect

    def joint_disconnect(end: object) -> None:
        end.syncer.wait()
        disconnect(end)

    connection.disconnect = joint_disconnect


def main() -> int:
    unpack(Path.cwd() / "tests")
    sys.argv[1:] = ["--dev", os.environ["COMPAT_DEVICE"]]
    importlib.import_module("args_parser").parser.parse_args()
    importlib.import_module("tests.base").RDMATestCase._get_ip_mac = use_our_interface
    disconnect_jointly(importlib.import_module("tests.rdmacm_utils").CMAsyncConnection)
    children = record_children()

    tests = unittest.defaultTestLoader.loadTestsFromName("tests.test_rdmacm.CMTestCase")
    result = unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(tests)

    # One test ends its children itself, having shown that no traffic passes.
    crashed = [child for child in children if child.exitcode not in (0, None, -signal.SIGTERM)]
    print(f"{result.testsRun} run, {len(result.skipped)} skipped, {len(crashed)} crashed")
    return int(not result.wasSuccessful() or bool(result.skipped) or bool(crashed))


if __name__ == "__main__":
    sys.exit(main())
