//! A low limit on files, address space or locked memory gives another path, or an error that
//! names it.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use selvedge::{
    Active, Envelope, Error, ErrorKind, Job, Reduction, Rights, Scalar, Selector, Team, Transport,
};

use crate::namespaces::say_path;
use crate::node::{Node, deadline};
use crate::process::{Process, assert_has, field_of, pair};
use crate::{needs, tour};

pub fn limit(resource: Resource, most: u64) {
    setrlimit(resource, Rlimit { current: Some(most), ..getrlimit(resource) }).unwrap();
}

fn furnished(settings: &str) -> Process {
    tour::furnished(Process::under(&[]), &format!("devices=lo {settings}"))
}

/// Links the two, and gives the path, which is the best unless it has a reason that names `flag`.
fn link_or_blame(a: &mut Process, b: &mut Process, flag: &str) -> String {
    a.link(b);
    a.talk(b);
    let path = a.run(say_path);
    assert!(path.ends_with(" by shm") || path.contains(flag), "{path}");
    path
}

#[track_caller]
fn assert_blames(error: Option<Error>, flag: &str) {
    assert_has(&format!("{:?}", error.unwrap()), &["OutOfMemory", flag]);
}

/// SIGXFSZ keeps its default action, which is to end the process.
#[test]
fn a_low_file_size_limit_raises_no_signal() {
    for (most, has_shm) in [(0, false), (1000, false), (64 << 10, false), (16 << 20, true)] {
        for dials in [true, false] {
            let mut limited = Process::under(&[]);
            limited.set("most", most).run(|me| limit(Resource::Fsize, me.get("most")));
            let mut limited = limited.with_worker("devices=lo stream_buffer=16MiB");
            let mut other = furnished("");
            let (a, b) =
                if dials { (&mut limited, &mut other) } else { (&mut other, &mut limited) };
            a.link(b);
            a.talk(b);
            tour::both_ways(a, b, &[tour::stream]);
            tour::region(&mut limited, &mut other);
            let path = limited.run(say_path);
            // A listener only maps the link's file, which the dialler makes.
            let has_shm = has_shm || !dials && most == 64 << 10;
            assert_has(&path, &[if has_shm { " by shm" } else { "ulimit -f" }]);
            limited.run(|me| {
                assert_blames(me.context().allocate(100).err(), "ulimit -f");
                let region = me.context().allocate_region(32 << 20, Rights::ALL);
                assert_blames(region.err(), "ulimit -f");
            });
        }
    }
}

/// Leaves a process that much more address space. Its allocator has some in reserve.
fn leave_room(process: &mut Process, room: u64) {
    process.set("room", room).run(|me| {
        let size = field_of(&std::fs::read_to_string("/proc/self/status").unwrap(), "VmSize");
        let used = size.trim_end_matches(" kB").parse::<u64>().unwrap() << 10;
        limit(Resource::As, used + me.get::<u64>("room"));
    });
}

#[test]
fn a_link_is_made_with_little_address_space() {
    for room in [0, 256 << 10, 4 << 20] {
        for dials in [true, false] {
            let (mut limited, mut other) = (Process::new(""), Process::new(""));
            leave_room(&mut limited, room);
            let (a, b) =
                if dials { (&mut limited, &mut other) } else { (&mut other, &mut limited) };
            let path = link_or_blame(a, b, "ulimit -v");
            assert!(room > 0 || !path.contains(" by shm"), "{path}");
        }
    }
}

on_each!(with_no_address_space_left_a_link_goes_on => shm, uring, epoll);

fn with_no_address_space_left_a_link_goes_on(transport: Transport) {
    const HUGE: usize = 256 << 20;
    let [mut limited, mut other] = [(); 2].map(|()| furnished(&format!("transports={transport}")));
    limited.link(&mut other);
    leave_room(&mut limited, 0);
    // Neither the peer's buffer nor its region can be mapped.
    other.begin(tour::send_buffer);
    limited.run(|me| me.receive(me.peer(), 1, tour::LEN).unwrap());
    other.finish();
    tour::both_ways(&mut limited, &mut other, &[tour::region]);
    other.run(|me| {
        let peer = me.peer();
        me.worker().send(Envelope::new(peer, 9), vec![0; HUGE], 0);
    });
    limited.run(|me| {
        assert_blames(tour::context().allocate(100).err(), "ulimit -v");
        assert_blames(tour::context().allocate_region(HUGE, Rights::ALL).err(), "ulimit -v");
        let request = me.worker().receive_vec(Selector::tag(9), 0);
        assert_eq!(me.outcome(request).unwrap_err().kind(), ErrorKind::OutOfMemory);
    });
    other.run(|me| std::mem::forget(me.worker().bind(2).unwrap()));
    limited.run(|me| {
        let peer = me.peer();
        let opened = me.worker().open_stream(peer, 2).wait_on(me.worker(), None);
        assert_blames(opened.err(), "ulimit -v");
    });
    leave_room(&mut limited, 1 << 30);
    limited.run(|me| {
        let selector = Selector::tag(9).deadline(deadline());
        let error = me.worker().receive_blocking(selector, &mut []).unwrap_err();
        assert_eq!(error.status().unwrap().len, HUGE, "the message has to outlast the shortage");
    });
    tour::both_ways(&mut limited, &mut other, &[tour::stream]);
}

on_each!(a_reply_that_cannot_be_copied_fails_its_call_and_nothing_else => shm, uring, epoll);

fn a_reply_that_cannot_be_copied_fails_its_call_and_nothing_else(transport: Transport) {
    let (mut server, mut client) = pair(transport);
    server.run(|me| {
        let reply = vec![0; 256 << 20];
        me.worker().set_handler(1, move |responder, message| {
            _ = responder.reply(message.promise_reply().unwrap(), &reply[..]);
        });
    });
    leave_room(&mut server, 16 << 20);
    let error = client.run(|me| {
        let to = Active::new(me.peer(), 1);
        let call = me.worker().call(to, Vec::new(), 0);
        let error = me.outcome(call).unwrap_err();
        me.say(error);
    });
    assert_has(&error, &["no memory for the reply"]);
    client.talk(&mut server);
}

#[test]
fn a_rank_with_no_memory_for_scratch_space_breaks_its_team_and_lives() {
    fn reduce(me: &mut Node) {
        let (rank, mut addresses) =
            (me.get("rank"), vec![me.worker().address().clone(), me.get("address")]);
        addresses.rotate_left(rank);
        let team = Team::new(me.worker(), &Job::new(rank, addresses).unwrap()).unwrap();
        let (data, mut ballast) = (vec![0; 4 << 20], Vec::with_capacity(4096));
        // Rank 0 keeps room for small allocations, and none for half a mebibyte.
        let mut block = Vec::<u8>::new();
        while rank == 0 && block.try_reserve_exact(128 << 10).is_ok() {
            ballast.push(std::mem::take(&mut block));
        }
        ballast.pop();
        let sum = me.worker().all_reduce(&team, Reduction::Sum, Scalar::U64, data, 0);
        let error = me.outcome(sum).unwrap_err();
        drop(ballast);
        me.say(format!("{error:?}"));
    }
    let (mut starved, mut other) = pair(Transport::Shm);
    starved.meet(&other);
    other.meet(&starved);
    leave_room(&mut starved, 16 << 20);
    starved.set("rank", 0).begin(reduce);
    for error in [other.set("rank", 1).run(reduce), starved.finish()] {
        assert_has(&error, &["OutOfMemory", "rank 0", "scratch space"]);
    }
    other.talk(&mut starved);
}

#[test]
fn with_no_locked_memory_only_io_uring_may_be_lost() {
    // Root is exempt from the limit, but not in a user namespace.
    let unshare = ["unshare", "--user", "--map-root-user"];
    if !(needs::transport(Transport::Uring) && needs::command(&[&unshare[..], &["true"]].concat()))
    {
        return;
    }
    for transports in ["shm", "tcp"] {
        let (mut limited, mut other) = (Process::under(&unshare), furnished(""));
        limited.run(|_| limit(Resource::Memlock, 0));
        let mut limited = tour::furnished(limited, &format!("devices=lo transports={transports}"));
        limited.link(&mut other);
        tour::everything(&mut limited, &mut other);
        // Older kernels do not count a ring as locked memory.
        let path = limited.run(say_path);
        assert!(!path.contains(" by epoll") || path.contains("ulimit -l"), "{path}");
        assert_eq!(path.contains(" by shm"), transports == "shm");
    }
}
