"""`--cluster local` accepts only its own processes, and leaves nothing behind."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest
from distributed import Client, Security
from distributed.core import rpc

from knn_cli.distributed.local import start_local_cluster

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and file modes")


def get_listening_addresses():
    """Return the addresses on which this process and its children listen."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return {port.laddr for process in processes for port in process.net_connections() if port.status == "LISTEN"}


def accepts_connection(address, connection_args):
    async def request_identity():
        async with rpc(address, connection_args=connection_args, timeout=0.5) as server:
            return bool(await asyncio.wait_for(server.identity(), 5))

    try:
        return asyncio.run(request_identity())
    except OSError:
        return False


def test_every_port_requires_the_certificate():
    existing_addresses = get_listening_addresses()
    with start_local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        nanny = cluster.workers[0]
        addresses = {f"tls://{host}:{port}" for host, port in get_listening_addresses() - existing_addresses}
        assert addresses == {cluster.scheduler_address, nanny.address, nanny.worker_address}
        foreign_security = Security(tls_ca_file=cluster.security.tls_ca_file, **create_foreign_certificate())
        for address in addresses:
            assert address.startswith("tls://127.0.0.1:")
            assert accepts_connection(address, cluster.security.get_connection_args("client"))
            assert not accepts_connection(address, foreign_security.get_connection_args("client"))
            assert not accepts_connection(address.replace("tls", "tcp"), {})
        assert client.submit(abs, -1).result() == 1
        assert client.submit(os.getenv, "MALLOC_MMAP_THRESHOLD_").result() == str(1 << 25)
        scratch_directory = Path(nanny.local_directory).parent
        assert scratch_directory.stat().st_mode & 0o777 == 0o700
        assert scratch_directory in Path(cluster.scheduler.local_directory).parents
    assert not scratch_directory.exists()


def create_foreign_certificate():
    security = Security.temporary()
    return {"tls_client_cert": security.tls_client_cert, "tls_client_key": security.tls_client_key}


def test_a_signal_leaves_no_workers_and_no_files(write, tmp_path):
    scratch_directory = tmp_path / "scratch"
    scratch_directory.mkdir()
    write("d.txt", "0 A\n9 B\n")
    command = [sys.executable, "-m", "knn_cli", "predict", "-m", "d.txt", "--k", "1", "--cluster", "local"]
    environment = os.environ | {"TMPDIR": str(scratch_directory)}
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0, env=environment) as process:
        process.stdin.write(b"1\n")
        assert process.stdout.readline() == b"A\n"
        children = psutil.Process(process.pid).children()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
        assert len(process.stderr.readlines()) == 1  # The pipe reaches EOF only when no child holds it.
    assert children
    assert not list(scratch_directory.iterdir())
