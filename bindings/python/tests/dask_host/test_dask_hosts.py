"""Dask's commands on two hosts, which are network namespaces joined by a veth pair."""

import contextlib
import subprocess

import pytest
from dask_support import KEY, cannot_run, need

need("distributed", "numpy")

NEAR, FAR = "10.9.0.1", "10.9.0.2"
PROGRAMS = "dask_programs.py"


@pytest.fixture
def hosts():
    """For each host, the command that runs a program there."""

    def make(*command):
        holder = subprocess.Popen(
            [*command, "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(holder)
        if not holder.stdout.readline():
            raise OSError(f"{command} failed")
        return holder.pid, ["nsenter", f"-t{holder.pid}", "-U", "-n", "--preserve-credentials"]

    def ip(host, *lines):
        subprocess.run([*host, "ip", "-batch", "-"], input="\n".join(lines).encode(), check=True)

    with contextlib.ExitStack() as stack:
        try:
            _, near = make("unshare", "--map-root-user", "--net")
            pid, far = make(*near, "unshare", "--net")
            ip(near, f"link add name wire type veth peer name wire netns {pid}")
            for host, address in (near, NEAR), (far, FAR):
                ip(host, f"address add {address}/24 dev wire", "link set wire up", "link set lo up")
                ip(host, "route add default dev wire")
        except (OSError, subprocess.CalledProcessError) as error:
            cannot_run(f"cannot make network namespaces: {error}")
        yield near, far


def test_a_cluster_spans_two_hosts_and_logs_no_secret(hosts, start, tmp_path):
    near, far = hosts
    file, key_file = tmp_path / "scheduler.json", tmp_path / "key"
    key_file.write_text(KEY)
    keyed = {"SELVEDGE_KEY": KEY, "SELVEDGE_LOG": "info"}
    worker = "-m", "dask", "worker", "--nthreads=1", "--no-dashboard"

    # This worker is up before its scheduler.
    early = start(
        *worker,
        f"selvedge://{NEAR}:8786",
        "--interface=wire",
        "--worker-port=9000",
        "--nanny-port=9100",
        inside=far,
        SELVEDGE_KEY_FILE=str(key_file),
    )
    scheduler = start(
        *("-m", "dask", "scheduler", "--protocol=selvedge", "--no-dashboard"),
        f"--scheduler-file={file}",
        inside=near,
        **keyed,
    )
    late = start(
        *worker,
        f"--scheduler-file={file}",
        "--no-nanny",
        f"--host={NEAR}",
        "--worker-port=9000",
        inside=near,
        **keyed,
    )
    client = start(PROGRAMS, "use_cluster", file, inside=far, **keyed)

    assert f"workers selvedge://{NEAR}:9000 selvedge://{FAR}:9000\n" in client.finish()
    assert f"answer {sum(range(1 << 20))}\n" in client.output
    for program in client, scheduler, early, late:
        assert KEY not in program.finish()


def test_without_a_key_only_loopback_is_served(hosts, start):
    near, far = hosts
    server = start(PROGRAMS, "serve", "selvedge://:7000", inside=near, SELVEDGE_ALLOW_KEYLESS="on")
    named = start(PROGRAMS, "serve", f"selvedge://{NEAR}", inside=near)
    listening = server.line_with("listening selvedge")
    assert listening == "listening selvedge://0.0.0.0:7000 selvedge://127.0.0.1:7000"

    loopbacks = "selvedge://127.0.0.1:7000", "selvedge://[::1]:7000"
    local = start(PROGRAMS, "ask", *loopbacks, inside=near)
    stranger = start(PROGRAMS, "ask", f"selvedge://{NEAR}:7000", inside=far)
    assert local.finish() == "answer hello\n" * 2
    assert "has no key, so it serves loopback only" in stranger.finish(1)
    assert "ALLOW_KEYLESS" not in stranger.output
    assert f"cannot listen on {NEAR} without a key" in named.finish(1)


def test_a_host_that_falls_silent_closes_its_comms(hosts, start):
    near, far = hosts
    settings = {"SELVEDGE_KEY": KEY, "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "2s"}
    start(PROGRAMS, "serve", f"selvedge://{NEAR}:7000", inside=near, **settings)
    reader = start(
        PROGRAMS, "wait_for_a_message", f"selvedge://{NEAR}:7000", inside=far, **settings
    )
    assert "shm" not in reader.line_with("connected by")
    subprocess.run([*near, "ip", "link", "set", "wire", "down"], check=True)
    assert f"CommClosedError: the comm with selvedge://{NEAR}:7000 is closed" in reader.finish(1)
