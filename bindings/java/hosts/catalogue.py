"""The hosts, and what each needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from comparison import jvm, processes

from . import downloads, netty, spark, zookeeper
from .run import LISTED_PORT, LISTING, Outcome, Run


@dataclass(frozen=True)
class Libraries:
    install: Callable[[], None]
    jars: Callable[[], Sequence[Path]]


def debian(package: str, jars: Sequence[Path]) -> Libraries:
    return Libraries(partial(jvm.install, package), lambda: jars)


NONE = Libraries(jvm.install, list)
EPOLL = jvm.debian_jars("netty-transport-native-epoll", "netty-transport-native-unix-common")
NETTY = debian(jvm.NETTY_PACKAGE, [*jvm.NETTY, *EPOLL])
JETTY = debian(
    "libjetty9-java",
    jvm.debian_jars("jetty9-http", "jetty9-io", "jetty9-server", "jetty9-util", "servlet-api"),
)
# The libraries alone: the package `zookeeperd` would start a service.
ZOOKEEPER = debian("libzookeeper-java", jvm.debian_jars("zookeeper", "slf4j-simple"))
SPARK = Libraries(downloads.install_spark, lambda: sorted(downloads.SPARK.glob("jars/*.jar")))
# Debian's Netty has no native library.
SPARKS_NETTY = replace(SPARK, jars=lambda: sorted(downloads.SPARK.glob("jars/netty-*.jar")))


@dataclass(frozen=True)
class Host:
    name: str
    program: str
    libraries: Libraries
    run: Callable[[Run], Outcome]
    # What the program is compiled against, if not `libraries`.
    compiled_with: Libraries | None = None
    # The agent must leave its connections to the kernel.
    is_plain: bool = False
    is_on_jdk_25: bool = False
    is_in_lab: bool = False

    def install(self) -> None:
        self.libraries.install()
        (self.compiled_with or NONE).install()
        if self.is_on_jdk_25:
            downloads.JDK_25.install_if_missing()
        if self.is_in_lab:
            processes.run_visibly([netty.lab_command(), "true"])

    def tool(self, name: str) -> str:
        return str(downloads.JDK_25.prefix / "bin" / name) if self.is_on_jdk_25 else name


def jetty(run: Run) -> Outcome:
    program = ["JettyHttp", str(run.folder)]
    return run.pair(program, program)


def asynchronous_channels(run: Run) -> Outcome:
    return run.pair(["AsyncEcho"], ["AsyncEcho"])


def virtual_threads(kind: str, run: Run) -> Outcome:
    one_carrier = (f"-Djdk.virtualThreadScheduler.{it}=1" for it in ("parallelism", "maxPoolSize"))
    program = [*one_carrier, LISTING, "VirtualThreads", kind, str(LISTED_PORT)]
    with run.server(*program) as server:
        jvm.port_of(server)
        return run.client([server], *program, str(server.process.pid))


def newer_netty(name: str, server: str, client: str, switch: str | None = None) -> Host:
    run = partial(netty.echo, server=server, client=client, switch=switch)
    is_plain = switch is None
    return Host(name, "NettyTls", SPARKS_NETTY, run, compiled_with=NETTY, is_plain=is_plain)


QUICK = (
    Host("netty-tls", "NettyTls", NETTY, netty.echo),
    Host("jetty", "JettyHttp", JETTY, jetty),
    Host("async", "AsyncEcho", NONE, asynchronous_channels, is_plain=True),
)
ALL = (
    *QUICK,
    newer_netty("epoll-both", "best", "best"),
    newer_netty("epoll-server", "best", "nio"),
    newer_netty("epoll-client", "nio", "best"),
    newer_netty("epoll-off", "best", "best", "-Dio.netty.transport.noNative=true"),
    Host("zookeeper", "ZooKeeperFailover", ZOOKEEPER, zookeeper.failover),
    Host("spark", "SparkShuffle", SPARK, spark.shuffle),
    *(replace(host, name=f"jdk25-{host.name}", is_on_jdk_25=True) for host in QUICK),
    *(
        Host(
            f"jdk25-virtual-{kind}",
            "VirtualThreads",
            NONE,
            partial(virtual_threads, kind),
            is_on_jdk_25=True,
        )
        for kind in ("socket", "channel")
    ),
    Host("lab-netty-tls", "NettyTls", NETTY, netty.tiny_echo, is_in_lab=True),
)
