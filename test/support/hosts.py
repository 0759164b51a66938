"""Hosts that are network namespaces on one switch, and the faults of their links."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from fal_core.utils.processes import start_child, stop_children
from support.commands import FAL
from support.paths import ROOT

DROP_ALL = ["counter drop"]
# Three of every ten packets, with a count for each protocol. With random loss, TCP's exponential
# backoff would occasionally stall a test for minutes.
DROP_30_PERCENT = [
    f"meta l4proto {protocol} numgen inc mod 10 {{ 1, 4, 5 }} counter drop" for protocol in ("tcp", "udp")
]


class Host:
    """`directory` replaces /var/lib/fal, and the current user `fal`. All output goes to `log_path`."""

    def __init__(self, namespace, directory):
        self.directory, self.log_path, self.processes = directory, directory / "journal", []
        self._command_prefix = ["ip", "netns", "exec", namespace]
        # As on a new machine: ROS's defaults, and no proxy or further authority.
        self._environment = {
            "PATH": f"{Path(FAL).parent}:{os.environ['PATH']}",
            "HOME": str(directory),
            "OMP_NUM_THREADS": "1",
        }
        shutil.copytree(ROOT / "config", directory / "config")

    def run_documented_commands(self, commands):
        for command in commands:
            if service := re.fullmatch(r"sudo systemctl enable --now (\S+)", command):
                unit = (ROOT / f"deploy/systemd/{service[1]}.service").read_text()
                self.start("fal", *re.search(r"^ExecStart=/opt/fal/bin/fal (.*)", unit, re.M)[1].split())
            else:
                self.run(re.sub(r"sudo (-iu fal )?|-o fal |/var/lib/fal/", "", command))

    def run(self, command, check=True):
        arguments = [*self._command_prefix, "bash", "-c", command]
        result = subprocess.run(
            arguments, cwd=self.directory, env=self._environment, capture_output=True, text=True
        )
        with self.log_path.open("a") as log:
            log.write(result.stdout + result.stderr)
        assert not (check and result.returncode), (command, result.stdout, result.stderr)
        return result.stdout

    def start(self, *arguments):
        with self.log_path.open("ab") as log:
            output = {"stdout": log, "stderr": log}
            self.processes.append(
                start_child(
                    [*self._command_prefix, *arguments], self._environment, cwd=self.directory, **output
                )
            )

    @contextlib.contextmanager
    def filter_incoming_packets(self, rules):
        """Apply nftables `rules` on arrival, so that the sender of a dropped packet gets no error."""
        chain = "type filter hook prerouting priority -500; " + "".join(
            f"iif eth0 {rule}; " for rule in rules
        )
        if not self.run(
            f"nft 'table ip faults {{ chain arriving {{ {chain}}}; }}' && echo done", check=False
        ):
            pytest.skip("nftables is not installed")
        try:
            yield
            assert not re.search(r"packets 0 ", self.run("nft list table ip faults")), (
                "a rule dropped nothing"
            )
        finally:
            self.run("nft delete table ip faults")


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


@contextlib.contextmanager
def create_network(addresses, directory):
    switch = f"fal-test-{os.getpid()}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", switch]).returncode:
        pytest.skip("network namespaces are not permitted")
    with contextlib.ExitStack() as stack:
        stack.callback(run_ip, f"netns delete {switch}")
        run_ip(f"-n {switch} link add lan up type bridge mcast_snooping 0")
        hosts = {}
        for name, address in addresses.items():
            run_ip(f"netns add {(namespace := f'{switch}-{name}')}")
            stack.callback(run_ip, f"netns delete {namespace}")
            run_ip(f"-n {switch} link add {name} up master lan type veth peer name eth0 netns {namespace}")
            run_ip(f"-n {namespace} address add {address}/24 dev eth0")
            # One segment a packet, as on a wire.
            for step in ("link set lo up", "link set eth0 up gso_max_segs 1", "route add default dev eth0"):
                run_ip(f"-n {namespace} {step}")
            hosts[name] = Host(namespace, directory / name)
            stack.callback(stop_children, hosts[name].processes)
        yield hosts
