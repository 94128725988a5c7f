"""The portable tree in real containers, and the recipe for Kubernetes. tests/release/containers.sh sets the variables.

The containers are an ordinary user's, so they make no cgroup, and each has root as its only user.
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

TREE = Path(os.environ["TREE"])
IMAGE = Path(os.environ["IMAGE"])
JOBS = TREE.parent / "first_jobs.sh"
RECIPE = TREE / "share/weir/kubernetes"
USER = 65534
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(command):
    deadline = time.monotonic() + 60
    while subprocess.run(command, capture_output=True, timeout=60).returncode != 0:
        assert time.monotonic() < deadline, command
        time.sleep(0.2)


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, USER, USER)
        yield Path(name)


def folder(path):
    path.mkdir(exist_ok=True)
    os.chown(path, USER, USER)
    return path


def default_profile():
    """Podman's and CRI-O's, for a container with no capability."""
    profile = json.loads(Path(os.environ["PROFILE"]).read_text())
    rules = [
        rule
        for rule in profile["syscalls"]
        if "caps" not in rule["includes"] and "amd64" in rule["includes"].get("arches", ["amd64"])
    ]
    return {"defaultAction": profile["defaultAction"], "defaultErrnoRet": profile["defaultErrnoRet"], "syscalls": rules}


def runc(home, command, volumes, environment=(), host_pid=False):
    """The command line that runs a container. `volumes` has the directory for each mount point."""
    bundle = folder(Path(tempfile.mkdtemp(dir=home)))
    run([*AS_USER, "runc", "spec", "--rootless", "--bundle", bundle])
    config = json.loads((bundle / "config.json").read_text())
    config["root"] = {"path": str(IMAGE), "readonly": True}
    config["process"] |= {"terminal": False, "args": command, "capabilities": {}}
    config["process"]["env"] += environment
    linux = config["linux"]
    linux["seccomp"] = default_profile()
    linux["namespaces"].append({"type": "network"})
    mounts = [each for each in config["mounts"] if each["type"] != "cgroup"]
    if host_pid:
        linux["namespaces"].remove({"type": "pid"})
        mounts = [each for each in mounts if each["type"] != "proc"]
        volumes = volumes | {"/proc": "/proc"}
    for point, source in volumes.items():
        (IMAGE / point.lstrip("/")).mkdir(parents=True, exist_ok=True)
        mounts.append({"destination": point, "source": str(source), "options": ["rbind"]})
    (bundle / "config.json").write_text(json.dumps(config | {"mounts": mounts}))
    return [*AS_USER, "runc", "--root", home / "state", "run", "--bundle", bundle, bundle.name]


def first_jobs():
    return [str(JOBS), str(TREE / "bin/weir"), str(TREE.parent / "busybox")]


def test_the_first_jobs_pass_under_runc_with_the_default_profile(home):
    volumes = {"/tmp": folder(home / "tmp"), "/mnt": TREE.parent}
    assert "Seccomp:\t2" in run(runc(home, ["cat", "/proc/self/status"], {}))
    assert "passed" in run(runc(home, [word.replace(str(TREE.parent), "/mnt") for word in first_jobs()], volumes))


def test_the_first_jobs_pass_under_apptainer(home):
    apptainer = [*AS_USER, "env", f"HOME={home}", "apptainer", "exec", "--userns", "--pid", "--bind", TREE.parent]
    assert "passed" in run([*apptainer, IMAGE, *first_jobs()], cwd=home)


def test_the_containers_of_the_recipe_share_a_limit(home):
    stacks, daemon_set = yaml.safe_load_all((RECIPE / "daemon.yaml").read_text())
    pod = yaml.safe_load((RECIPE / "pod.yaml").read_text())["spec"]
    for name, text in stacks["data"].items():
        (folder(home / "stacks") / name).write_text(text)

    def container(spec, kind, command=None):
        (own,) = spec[kind]
        volumes = {each["mountPath"]: folder(home / each["name"]) for each in own["volumeMounts"]}
        if own["image"] == "weir":
            volumes["/opt/weir"] = TREE
        variables = [f"{each['name']}={each['value']}" for each in own.get("env", [])]
        command = command or own["command"] + own.get("args", [])
        return runc(home, command, volumes, variables, spec.get("hostPID", False))

    node = daemon_set["spec"]["template"]["spec"]
    with running(container(node, "containers")):
        wait_for(container(node, "containers", node["containers"][0]["readinessProbe"]["exec"]["command"]))
        run(container(pod, "initContainers"))
        started = time.monotonic()
        run(container(pod, "containers"))
        assert time.monotonic() - started > 1.7
        report = json.loads(run(container(node, "containers", ["/opt/weir/bin/weir", "stats", "--json"])))
    written = {channel["name"]: channel["write_bytes"] for channel in report["stacks"][0]["channels"]}
    assert written["jobs/writer"] == 200 << 20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_real_api_server_accepts_the_recipe(tmp_path):
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    (tmp_path / "tokens").write_text("secret,admin,admin,system:masters\n")
    run(["openssl", "genrsa", "-out", tmp_path / "key"])
    etcd = ["etcd", f"--data-dir={tmp_path}/etcd", f"--listen-peer-urls={peer}", "--log-level=error"]
    server = [
        *f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1".split(),
        *f"--secure-port={port} --cert-dir={tmp_path} --token-auth-file={tmp_path}/tokens".split(),
        *f"--service-account-key-file={tmp_path}/key --service-account-signing-key-file={tmp_path}/key".split(),
        "--service-account-issuer=test",
        "--endpoint-reconciler-type=none",
    ]
    kubectl = ["kubectl", f"--server=https://127.0.0.1:{port}", "--token=secret", f"--cache-dir={tmp_path}/cache"]
    kubectl.append(f"--certificate-authority={tmp_path}/apiserver.crt")
    with running([*etcd, f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]), running(server):
        wait_for([*kubectl, "create", "serviceaccount", "default"])
        made = run([*kubectl, "create", "--validate=strict", "--output=name", "--filename", RECIPE]).split()
        assert made == ["configmap/weir-stacks", "daemonset.apps/weir", "pod/writer"]
        misspelt = (RECIPE / "daemon.yaml").read_text().replace("hostPID", "hostPid")
        with pytest.raises(AssertionError, match="unknown field"):
            run([*kubectl, "create", "--validate=strict", "--dry-run=server", "--filename=-"], input=misspelt)


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    units = shutil.copytree(TREE / "lib/systemd/system", tmp_path / "units")
    # systemd looks for a bare command only in the system's own directories.
    script = f'mount --bind "$0/bin" /usr/local/bin && MANPATH="$0/share/man" systemd-analyze verify {units}/* 2>&1'
    assert run(["unshare", "--mount", "sh", "-c", script, TREE]) == ""
