"""An ensemble of three, whose leader the client kills."""

from contextlib import ExitStack

from .run import Outcome, Run

MEMBERS = (1, 2, 3)


def client_port(member: int) -> int:
    return 2180 + member


def configure(run: Run, member: int) -> str:
    data = run.folder / f"member-{member}"
    data.mkdir()
    (data / "myid").write_text(f"{member}\n")
    lines = ["tickTime=2000", "initLimit=10", "syncLimit=5", "admin.enableServer=false"]
    # Otherwise the times would be the disk's.
    lines += ["forceSync=no", f"dataDir={data}", f"clientPort={client_port(member)}"]
    lines += [f"server.{it}=127.0.0.1:{2880 + it}:{3880 + it}" for it in MEMBERS]
    (data / "zoo.cfg").write_text("\n".join(lines))
    return str(data / "zoo.cfg")


def failover(run: Run) -> Outcome:
    main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
    with ExitStack() as stack:
        jobs = {it: stack.enter_context(run.server(main, configure(run, it))) for it in MEMBERS}
        members = (f"{job.process.pid}:{client_port(it)}" for it, job in jobs.items())
        return run.client(list(jobs.values()), "ZooKeeperFailover", *members)
