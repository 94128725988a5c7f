"""Starts controllers, and the daemons and the etcd that they work with."""

import json
import socket
from pathlib import Path

from harness.commands import arguments
from harness.modules import bucket, classifier
from harness.timing import wait_until

UNPACKED = Path(__file__).resolve().parents[3] / "build/unpacked/usr/bin"
QUIET = {"stdin": None, "stdout": None, "stderr": None}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def policy_file(box, *policies, name="policies.yaml", interval="20ms", **share):
    path = box.root / name
    shares = [{"name": "share", "stack": box.mount_name} | share]
    path.write_text(json.dumps({"interval": interval, "shares": shares, "policies": list(policies)}))
    return path


class Place:
    """A WEIR_DIR of its own, with a daemon or a controller in it."""

    def __init__(self, box, name=None):
        self.box = box
        self.directory = box.root / name if name else box.weir_dir
        self.env = {"WEIR_DIR": str(self.directory)}
        self.process = None

    def run(self, command, **keywords):
        return self.box.run(command, env=self.env, **keywords)

    def start_daemon(self, options="", modules=None):
        self.process = self.box.start(arguments("weir daemon", options), self.env, **QUIET)
        wait_until(lambda: self.run("weir ls", status=None).status == 0, "the daemon answers")
        self.run(["weir", "mount", self.box.stack(*(modules or [classifier(), bucket()]))])
        return self

    def start_controller(self, file, options=""):
        self.process = self.box.start(arguments(["weir", "controller", file], options), self.env, **QUIET)
        wait_until(lambda: self.run("weir status", status=None).status == 0, "the controller answers")
        return self

    def call(self, method, **params):
        return json.loads(self.run(["weir", "rpc", method, json.dumps(params)]).stdout)

    def stage(self):
        return self.call("stage_info")["stacks"][0]

    def await_overlay(self):
        wait_until(lambda: "overlay" in self.stage(), "a controller is in charge")

    def status(self):
        return json.loads(self.run("weir status --json").stdout)

    def policy(self, name):
        return next(policy for policy in self.status()["policies"] if policy["name"] == name)

    def allocated(self, name):
        return self.policy(name)["meters"]["rate"]["allocated"]


def start_etcd(box):
    box.environment["PATH"] += f":{UNPACKED}"
    box.require("etcd")
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    urls = f"--listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}"
    cluster = f"--initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
    box.start(arguments(["etcd", "--data-dir", box.root / "etcd"], urls, cluster), **QUIET)
    return client
