"""Real PostgreSQL, SeaweedFS and Ray, from the directory that FAL_TEST_BACKENDS names."""

import contextlib
import itertools
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import pytest

from fal_bringup.simulation.isolation import find_free_port
from fal_core.utils.files import write_durably
from fal_core.utils.processes import start_child
from support.processes import find_process
from support.waiting import wait_until

PASSWORD = "hush/hush@4?#x"  # contains every URL delimiter that a parser could split at
# PostgreSQL refuses to run as root. A user namespace maps root to another uid.
UNPRIVILEGED_PREFIX = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []

_url_counter = itertools.count()


def get_binary_directory():
    if not os.environ.get("FAL_TEST_BACKENDS"):
        pytest.skip("`make engines-test` runs this")
    assert [name for _, name in socket.if_nameindex() if name in psutil.net_if_addrs()] == ["lo"]
    return Path(os.environ["FAL_TEST_BACKENDS"])


def write_storage_config(fleet_directory, **urls):
    write_durably(fleet_directory / "fal.yaml", json.dumps({"storage": urls}).encode())
    return fleet_directory


class Backend:
    """A server process. A subclass sets `directory` and `command`, and defines `is_ready`."""

    stop_signal = signal.SIGKILL

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = start_child(
                list(map(str, self.command)),
                self.get_environment(),
                stdout=log,
                stderr=log,
                cwd=self.directory,
            )
        wait_until(self._is_up)

    def get_environment(self):
        return os.environ | {"HOME": str(self.directory)}

    def get_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        descendants = self.get_descendants()
        self.process.send_signal(self.stop_signal)
        self.process.wait()
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    @contextlib.contextmanager
    def simulate_outage(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _is_up(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        return self.is_ready()


class Postgres(Backend):
    """Uses the settings that differ most from SQLite: locale-aware collation and asynchronous commits."""

    stop_signal = signal.SIGQUIT  # immediate shutdown, which forces crash recovery at the next start

    def __init__(self, directory, fsync=False):
        self.directory, self.port = directory, find_free_port()
        (directory / "password").write_text(PASSWORD)
        init = [*UNPRIVILEGED_PREFIX, get_binary_directory() / "initdb", "data"]
        init += ["-U", "fal", "--pwfile=password", "--no-sync"]
        init += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en"]
        subprocess.run(init, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        self.command = [*UNPRIVILEGED_PREFIX, get_binary_directory() / "postgres", "-D", "data"]
        self.command += ["-h", "127.0.0.1", "-p", self.port]
        self.command += ["-k", "", "--synchronous_commit=off", "--max_connections=300"]
        self.command += [] if fsync else ["--fsync=off"]  # only a power failure would expose this
        self.start()

    def is_ready(self):
        import psycopg

        with contextlib.suppress(psycopg.OperationalError):
            return self.run("SELECT 1")

    def run(self, statement):
        import psycopg

        address = {"host": "127.0.0.1", "port": self.port, "dbname": "postgres"}
        with psycopg.connect(user="fal", password=PASSWORD, autocommit=True, **address) as connection:
            return connection.execute(statement).statusmessage

    def create_url(self):
        self.run(f"CREATE SCHEMA {(name := f'fleet{next(_url_counter)}')}")  # far faster than a database
        return f"postgresql://fal:{PASSWORD}@127.0.0.1:{self.port}/postgres?options=-csearch_path={name}"


class SeaweedFS(Backend):
    def __init__(self, directory):
        self.directory, self.endpoint = directory, f"http://127.0.0.1:{(port := find_free_port())}"
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        keys = [{"accessKey": "fal", "secretKey": PASSWORD}]
        identity = {"name": "fal", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.command = [get_binary_directory() / "weed", "server", "-dir=."]
        self.command += ["-ip=127.0.0.1", "-master.telemetry=false"]
        self.command += ["-master.volumeSizeLimitMB=1024", "-volume.max=16", "-volume.minFreeSpace=0"]
        self.command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        self.command += ["-s3", "-s3.config=s3.json", f"-s3.port={port}", f"-s3.port.grpc={find_free_port()}"]
        self.start()

    def is_ready(self):
        import s3fs

        with contextlib.suppress(httpx.TransportError, OSError):
            httpx.get(self.endpoint, trust_env=False)
            self.client = s3fs.S3FileSystem(key="fal", secret=PASSWORD, endpoint_url=self.endpoint)
            self.client.makedirs("fleets", exist_ok=True)
            return self.client.pipe_file("fleets/ready", b"1" * 5000)

    def create_url(self):
        return f"s3://fal:{quote(PASSWORD, safe='')}@fleets/{next(_url_counter)}?endpoint={self.endpoint}"


class Ray(Backend):
    def __init__(self, directory):
        get_binary_directory()
        self.directory, self.ports = directory, (6379, 10001)  # free in this network namespace
        self.address, self.client_address = "127.0.0.1:6379", "ray://127.0.0.1:10001"
        # Without this file, Ray queries cloud metadata endpoints, even with usage statistics disabled.
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # on loopback
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        self.command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--num-cpus=2"]
        self.command += ["--disable-usage-stats", "--include-dashboard=false", f"--temp-dir={directory}"]
        self.command += ["--object-store-memory=200000000", "--ray-client-server-port=10001"]
        self.start()

    def find_worker(self):
        return find_process("ray::_run_task", self.get_descendants())

    def get_environment(self):
        # gRPC's fork handlers can crash the process that Ray starts for a client.
        return super().get_environment() | {"PYTHONUNBUFFERED": "1", "GRPC_ENABLE_FORK_SUPPORT": "0"}

    def is_ready(self):
        with contextlib.suppress(OSError):
            for port in self.ports:
                socket.create_connection(("127.0.0.1", port)).close()
            return "Ray runtime started" in (self.directory / "log").read_text()
