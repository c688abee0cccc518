//! The one table of settings. It drives the builder, the environment, `selvedge info` and the
//! reference page.

use std::time::Duration;

use super::{Values, key, parse};

pub(super) struct Row {
    pub name: &'static str,
    pub default: &'static str,
    /// Completes "set it to ...".
    pub takes: &'static str,
    pub help: &'static str,
    pub apply: fn(&mut Values, &str) -> Result<(), String>,
}

pub(super) const KEY: &str = "SELVEDGE_KEY";
pub(super) const KEY_FILE: &str = "SELVEDGE_KEY_FILE";
pub(super) const LOG: &str = "SELVEDGE_LOG";

pub(super) const TABLE: &[Row] = &[
    Row {
        name: "SELVEDGE_TRANSPORTS",
        default: "shm,verbs,uring,epoll",
        takes: "one or more of shm, verbs, uring (also io_uring or io-uring) and epoll (tcp means \
                both of the last two), or all (also auto)",
        help: "The transports that may be used. The best that works is taken, whatever the order.",
        apply: |v, text| parse::transports(text).map(|list| v.config.transports = list),
    },
    Row {
        name: "SELVEDGE_DEVICES",
        default: "auto",
        takes: "auto, or a list of network interfaces and RDMA ports such as eth0,mlx5_0:1",
        help: "The interfaces that a worker's address names, and the RDMA ports that it may use, \
               best first, though ports of equal speed are used alike. An interface also stands for the port that carries it. If only ports \
               are named, any interface may be used. Progress threads are pinned near the first. \
               auto takes all that are up, fastest first.",
        apply: |v, text| {
            let names =
                parse::or_auto(text, |text| Ok(parse::list(text).map(Into::into).collect()));
            names.map(|names| v.config.devices = names.unwrap_or_default())
        },
    },
    Row {
        name: "SELVEDGE_ADVERTISE",
        default: "auto",
        takes: "auto, or a list of IP addresses or host names, without ports",
        help: "What a worker's address tells peers to dial, where that is not an interface's own \
               address, as behind NAT.",
        apply: |v, text| {
            parse::or_auto(text, parse::hosts)
                .map(|ips| v.config.advertise = ips.unwrap_or_default())
        },
    },
    Row {
        name: "SELVEDGE_PORT_RANGE",
        default: "auto",
        takes: "auto, a port, or a range such as 20000-20099",
        help: "The TCP ports that workers listen on, one each, for sites with a firewall.",
        apply: |v, text| parse::or_auto(text, parse::ports).map(|ports| v.config.ports = ports),
    },
    Row {
        name: "SELVEDGE_SOCKET_DIR",
        default: "",
        takes: "a folder that exists, with a path of at most 64 bytes",
        help: "A folder in which workers also listen for shared-memory peers, for containers that \
               have separate networks and mount the same folder. A new worker removes the \
               sockets that killed ones left there.",
        apply: |v, text| parse::socket_dir(text).map(|dir| v.config.socket_dir = Some(dir)),
    },
    Row {
        name: "SELVEDGE_EAGER_MAX",
        default: "auto",
        takes: "auto, a size such as 8192 or 64k, or a list for single links such as shm=32k,tcp=1MiB",
        help: "The longest message that is sent without waiting for its receive. auto follows the \
               link and the kind of memory. Links cap it: shm at 128 KiB, verbs at 16 KiB and TCP at 1 MiB. \
               A try-send is always eager.",
        apply: |v, text| parse::eager_max(text).map(|sizes| v.config.eager_max = sizes),
    },
    Row {
        name: "SELVEDGE_KERNEL_COPY",
        default: "on",
        takes: "on or off",
        help: "Whether long messages on one host may use process_vm_readv and process_vm_writev. \
               Turn it off where a seccomp filter kills for them.",
        apply: |v, text| parse::switch(text).map(|on| v.config.kernel_copy = on),
    },
    Row {
        name: "SELVEDGE_CACHE_BYPASS",
        default: "auto",
        takes: "auto, off, or a size such as 2k",
        help: "From what length a run of messages or a stream is written to shared memory with \
               non-temporal stores. That spares waiting for the reader's cache, and uses memory bandwidth. auto \
               is 2 KiB for streams and 8 KiB for messages, for as long as that is measured \
               to be quicker. Only x86-64 can do it.",
        apply: |v, text| {
            parse::or_auto(text, parse::size_or_off).map(|size| v.config.cache_bypass = size)
        },
    },
    Row {
        name: "SELVEDGE_VERBS_GID_INDEX",
        default: "auto",
        takes: "auto, or a number from 0 to 255",
        help: "The entry of each RDMA port's GID table to use. auto takes RoCE v2 addresses by route, \
               and on InfiniBand routes by LID.",
        apply: |v, text| {
            parse::or_auto(text, |text| parse::number(text, u8::MAX))
                .map(|index| v.config.verbs.gid_index = index)
        },
    },
    Row {
        name: "SELVEDGE_VERBS_PKEY",
        default: "auto",
        takes: "auto, or a partition key such as 0x8001",
        help: "The InfiniBand partition, with or without its membership bit. auto takes the first \
               that a port is a full member of.",
        apply: |v, text| parse::or_auto(text, parse::pkey).map(|pkey| v.config.verbs.pkey = pkey),
    },
    Row {
        name: "SELVEDGE_VERBS_SERVICE_LEVEL",
        default: "0",
        takes: "a number from 0 to 15",
        help: "The service level of RDMA packets.",
        apply: |v, text| parse::number(text, 15).map(|level| v.config.verbs.service_level = level),
    },
    Row {
        name: "SELVEDGE_VERBS_TRAFFIC_CLASS",
        default: "auto",
        takes: "auto, or a number from 0 to 255, such as 106 for DSCP 26 with ECN",
        help: "The traffic class of RDMA packets. On RoCE v2 it is the IP header's: four times the \
               DSCP, plus the ECN bits. auto takes the one that the site has set for the port, or 0.",
        apply: |v, text| {
            parse::or_auto(text, |text| parse::number(text, u8::MAX))
                .map(|class| v.config.verbs.traffic_class = class)
        },
    },
    Row {
        name: "SELVEDGE_MEMORY_BUDGET",
        default: "64MiB",
        takes: "a size such as 16M or 1GiB",
        help: "The most that a worker keeps of messages that no receive wants yet, beyond 32 KiB \
               for each peer. One peer can have a quarter of it. It also bounds the replies that are \
               queued for one caller.",
        apply: |v, text| parse::size(text).map(|size| v.tuning.budget = size),
    },
    Row {
        name: "SELVEDGE_STREAM_BUFFER",
        default: "1MiB",
        takes: "a size from 4KiB to 1GiB",
        help: "How much a stream queues each way before a write waits, rounded up to a power of two. \
               On shm the two ends share the smaller of their buffers, and elsewhere each has its \
               own. Only as much as has been queued at once takes memory.",
        apply: |v, text| parse::stream_buffer(text).map(|size| v.tuning.stream_buffer = size),
    },
    Row {
        name: "SELVEDGE_PIN",
        default: "auto",
        takes: "auto, on, off, or a list of CPUs such as 0,2,4-7",
        help: "Whether progress threads are pinned. auto pins unless every CPU is taken, or the \
               process has a CPU quota and no cores of its own.",
        apply: |v, text| text.parse().map(|policy| v.tuning.pin = policy),
    },
    Row {
        name: "SELVEDGE_SPIN",
        default: "auto",
        takes: "auto, 0, or a time with its unit, such as 50us or 2ms",
        help: "The longest that a waiting worker polls before it sleeps. While that does not pay \
               it polls less and yields instead, unless this is a second or more. auto is 100 µs, or 1 ms on Soft-RoCE.",
        apply: |v, text| {
            parse::or_auto(text, parse::time_with_unit).map(|time| v.tuning.spin = time)
        },
    },
    Row {
        name: "SELVEDGE_PEER_TIMEOUT",
        default: "10s",
        takes: "a time of 2 s or more, such as 30s or 5min (a bare number is seconds)",
        help: "An outage of the network that is shorter than this never fails a peer. One that no path \
               can reach fails within one and a half times this. A peer that is only busy or stopped \
               never does.",
        apply: |v, text| {
            parse::time(text, Duration::from_secs(2)).map(|time| v.config.peer_timeout = time)
        },
    },
    Row {
        name: "SELVEDGE_JOIN_TIMEOUT",
        default: "10min",
        takes: "a time such as 30s or 1h (a bare number is seconds)",
        help: "The longest that Job::from_env waits for the other ranks.",
        apply: |v, text| {
            parse::time(text, Duration::from_millis(1)).map(|time| v.tuning.join_timeout = time)
        },
    },
    Row {
        name: "SELVEDGE_LINGER",
        default: "5s",
        takes: "a time such as 0, 500ms or 1min (a bare number is seconds)",
        help: "The longest that dropping a worker waits for its unfinished sends.",
        apply: |v, text| parse::time(text, Duration::ZERO).map(|time| v.tuning.linger = time),
    },
    Row {
        name: KEY,
        default: "",
        takes: "a secret of at most 4096 bytes, such as the output of `openssl rand -hex 32`",
        help: "The secret that a host:port listener and its diallers share. An address has its own.",
        apply: |v, text| key::from_text(text).map(|key| v.config.key = Some(key)),
    },
    Row {
        name: KEY_FILE,
        default: "",
        takes: "the path of a file that holds the key",
        help: "The same, from a file. White space around the key is ignored.",
        apply: |v, text| key::from_file(text).map(|key| v.config.key = Some(key)),
    },
    Row {
        name: "SELVEDGE_ALLOW_KEYLESS",
        default: "off",
        takes: "on or off",
        help: "Lets anyone who can reach a listener that has no key connect to it. Otherwise such \
               a listener serves loopback only.",
        apply: |v, text| parse::switch(text).map(|on| v.config.allow_keyless = on),
    },
    Row {
        name: "SELVEDGE_ENCRYPTION",
        default: "auto",
        takes: "auto, off or required",
        help: "auto puts TLS on every TCP connection that does not have loopback at both ends. Plain TCP \
               between hosts needs off on both sides. required puts it on loopback too, and rules out RDMA.",
        apply: |v, text| parse::encryption(text).map(|mode| v.config.encryption = mode),
    },
    Row {
        name: LOG,
        default: "off",
        takes: "off, error, warn, info, debug or trace",
        help: "What the library writes to standard error. The command and the bindings set warn. \
               Everything goes to the log crate too.",
        apply: |v, text| parse::level(text).map(|level| v.log = level),
    },
];
