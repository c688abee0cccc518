"""Netty with TLS, on this machine and in the lab."""

import shlex
from pathlib import Path

from comparison import building, lab, processes

from .run import LISTED_PORT, LISTING, Outcome, Run

PASSWORD = "throwaway"
LAB_SECONDS = 900


def tls_options(run: Run) -> list[str]:
    """Both sides have one new key, and trust it."""
    store = run.program_jar.with_name("key.p12")
    if not store.exists():
        key = ["-genkeypair", "-keyalg", "EC", "-dname", "CN=localhost"]
        processes.run(["keytool", *key, "-keystore", store, "-storepass", PASSWORD])
    return [
        f"-Djavax.net.ssl.{kind}{setting}"
        for kind in ("keyStore", "trustStore")
        for setting in (f"={store}", f"Password={PASSWORD}")
    ]


def echo(run: Run, server: str = "nio", client: str = "nio", switch: str | None = None) -> Outcome:
    program = [*tls_options(run), *([switch] if switch else []), "NettyTls"]
    return run.pair([*program, server, "0"], [*program, client, "8", str(2 << 20)])


def tiny_echo(run: Run) -> Outcome:
    """On verbs it runs in the lab, where every instruction is emulated."""
    program = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", LISTING, *tls_options(run)]
    program += ["NettyTls", "nio"]
    listen = [*program, str(LISTED_PORT)]
    request = [*program, "2", str(128 << 10)]
    if run.medium != "verbs":
        return run.pair(listen, request)
    script = f"""
        cd {lab.OUT}; : >server
        {shlex.join(run.command(*run.server_options, *listen))} >server 2>&1 &
        until port=$(sed -n s/^port=//p server); [ "$port" ]; do
            kill -0 $! || {{ cat server; exit 1; }}
            sleep 1
        done
        {shlex.join(run.command(*run.client_options, *request))} "$port" >client 2>&1 ||
            {{ cat server client; exit 1; }}"""
    out = run.folder / "lab"
    environment = {**run.environment, "LAB_OUT": str(out), "LAB_SECONDS": str(LAB_SECONDS)}
    with processes.start([lab_command(), script], environment) as job:
        job.finish(LAB_SECONDS + processes.TIMEOUT_SECONDS)
    return Outcome.parse((out / "client").read_text() + (out / "server").read_text())


def lab_command() -> Path:
    return building.CHECKOUT / "scripts" / "rdma-lab"
