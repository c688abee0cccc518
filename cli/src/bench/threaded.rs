//! The engines that some tests use. They last for one row, and meet through the session's link.

use anyhow::Result;
use selvedge::{Context, Engine, Envelope, Handle, Peer, Selector, Stream, Worker};
use serde::{Deserialize, Serialize};

use super::ANSWER_WITHIN;
use super::control::{self, hear, tell};
use super::options::Test;
use super::seating::Seating;
use super::session::{Session, idle_peer};

/// The tag of the message by which the follower knows the leader's engine.
const HELLO: u64 = 9;
const STREAM_PORT: u16 = 1;

/// The fields are dropped in this order.
pub struct Threaded {
    pub stream: Option<Stream>,
    engine: Engine,
    pub peer: Option<Peer>,
    _idle: Vec<Worker>,
    pub context: Context,
}

/// What the follower has made ready for the leader's engine.
#[derive(Serialize, Deserialize)]
struct Invitation {
    /// Empty between hosts, where the leader dials.
    address: String,
    cpu: Option<usize>,
}

/// The CPUs of the leader's progress thread and of the follower's, where they are pinned.
pub type ProgressCpus = [Option<usize>; 2];

impl Threaded {
    fn start(session: &Session, seating: &Seating, test: Test) -> Result<Self> {
        let (context, engine) = seating.start_engine(session.builder.clone(), test)?;
        let handle = engine.handle();
        let add_idle_peer = |_| {
            let receive = handle.receive_vec(Selector::any());
            let idle = idle_peer(&context, handle.address(), std::thread::yield_now)?;
            receive.wait().result?;
            Ok(idle)
        };
        let _idle = (0..session.idle.len()).map(add_idle_peer).collect::<Result<_>>()?;
        Ok(Self { stream: None, engine, peer: None, _idle, context })
    }

    pub fn handle(&self) -> &Handle {
        &self.engine.handles()[0]
    }

    fn cpu(&self) -> Option<usize> {
        self.engine.placements()[0].cpu()
    }
}

/// The leader's part. `dials` is the follower's `host:port`, between hosts.
pub fn call_on(
    session: &mut Session,
    follower: Peer,
    test: Test,
    seating: &Seating,
    dials: Option<&str>,
) -> Result<ProgressCpus> {
    let Invitation { address, cpu } = hear(&mut session.worker, control::from(follower))?;
    let mut threaded = Threaded::start(session, seating, test)?;
    let handle = threaded.handle().clone();
    let connect = match dials {
        Some(host_port) => handle.dial(host_port),
        None => handle.connect(handle.peer(&address.parse()?).wait()?),
    };
    connect.set_deadline(std::time::Instant::now() + ANSWER_WITHIN);
    let peer = *threaded.peer.insert(connect.wait().result?.peer);
    handle.send(Envelope::new(peer, HELLO), Vec::new()).wait().result?;
    if test.uses_stream() {
        threaded.stream = Some(handle.open_stream(peer, STREAM_PORT).wait()?);
    }
    tell(&mut session.worker, follower, &())?;
    let cpus = [threaded.cpu(), cpu];
    session.use_engine(Some(threaded))?;
    Ok(cpus)
}

/// The follower's part. It gives the leader's engine as a peer of whichever worker receives.
pub fn host(
    session: &mut Session,
    leader: Peer,
    test: Test,
    seating: &Seating,
    listens_at: Option<&str>,
) -> Result<Peer> {
    let hello = Selector::tag(HELLO);
    // This side's progress thread would only take time from the sender's.
    if test == Test::Overlap {
        listens_at.map(|host_port| session.worker.listen(host_port)).transpose()?;
        let address = control::unless_remote(session.worker.address(), listens_at);
        invite(session, leader, Invitation { address, cpu: None })?;
        session.worker.stop_listening();
        return Ok(session.worker.receive_blocking(hello, &mut [])?.peer);
    }
    let mut threaded = Threaded::start(session, seating, test)?;
    let handle = threaded.handle().clone();
    listens_at.map(|host_port| handle.listen(host_port).wait()).transpose()?;
    let listener = test.uses_stream().then(|| handle.bind(STREAM_PORT).wait()).transpose()?;
    let address = control::unless_remote(handle.address(), listens_at);
    invite(session, leader, Invitation { address, cpu: threaded.cpu() })?;
    handle.stop_listening().wait()?;
    let peer = *threaded.peer.insert(handle.receive_vec(hello).wait().result?.peer);
    threaded.stream = listener.map(|listener| listener.accept().wait()).transpose()?;
    session.use_engine(Some(threaded))?;
    Ok(peer)
}

/// Returns once the leader's engine has come, so that nothing waits for one that never will.
fn invite(session: &mut Session, leader: Peer, invitation: Invitation) -> Result<()> {
    tell(&mut session.worker, leader, &invitation)?;
    hear(&mut session.worker, control::from(leader))
}
