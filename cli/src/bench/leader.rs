//! The side that finds or starts the other, opens sessions with it, and keeps the time.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use selvedge::{Builder, ErrorKind, Event, Peer, Placement, Transport, Worker};

use super::control::{self, Open, Opened, Order, Pass, hear, tell};
use super::pacing::Measured;
use super::report::place;
use super::seating::Seating;
use super::session::{Session, require, why_unusable};
use super::trial::Trial;
use super::{ANSWER_WITHIN, confine, pacing, thread_pool, threaded};

/// How long a listener has to start, if both sides are launched together.
const LISTENER_GRACE: Duration = Duration::from_secs(2);
const LAST_WORD: Duration = Duration::from_millis(500);

/// The second process, which never outlives the first.
struct Second(Child);

impl Drop for Second {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Leader<'a> {
    /// Those that were asked for, or else all that this side can use.
    pub transports: Vec<Transport>,
    /// Where this side runs, and where the other does.
    pub places: [String; 2],
    /// The listener, if the other side is one.
    dials: Option<&'a str>,
    control: Worker,
    follower: Peer,
    seating: Seating,
    _placement: Placement,
    _second: Option<Second>,
}

/// A session, and its link to the follower's.
pub struct Line {
    /// The one that is really used.
    pub transport: Transport,
    session: Session,
    peer: Peer,
}

impl Line {
    pub fn close(mut self) -> Result<()> {
        tell(&mut self.session.worker, self.peer, &Order::EndSession)
    }
}

/// It is quiet, since the first context has given the warnings.
fn builder_for(transport: Transport, local: bool) -> Builder {
    confine(super::builder().set("log", "error"), Some(transport), local)
}

fn choose_transports(wanted: &[Transport], local: bool) -> Result<Vec<Transport>> {
    wanted.iter().try_for_each(|&each| require(builder_for(each, local), each))?;
    if !wanted.is_empty() {
        return Ok(wanted.into());
    }
    let mut usable = Vec::new();
    for &transport in Transport::CHOICES {
        match why_unusable(builder_for(transport, local), transport) {
            Some(why) => eprintln!("skipping {transport}: {why}"),
            None => usable.push(transport),
        }
    }
    Ok(usable)
}

fn start_second(control: &mut Worker) -> Result<(Peer, Second)> {
    let mut command = Command::new(std::env::current_exe()?);
    let child =
        command.args(["bench", "--follow"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
    let mut second = Second(child.context("cannot start the second process")?);
    // A pipe keeps the secret out of the process list.
    let pipe = second.0.stdin.take().context("the second process has no standard input");
    pipe?.write_all(control.address().to_text().as_bytes())?;
    loop {
        control.wait(Some(Duration::from_millis(50)));
        if let Some(Event::Arrived { peer, .. }) = control.next_event() {
            return Ok((peer, second));
        }
        if let Some(status) = second.0.try_wait()? {
            bail!(
                "the second process ended ({status}) before it connected; for TCP, the loopback interface has to be up"
            );
        }
    }
}

fn dial(worker: &mut Worker, host_port: &str) -> Result<Peer, selvedge::Error> {
    let request = worker.dial(host_port, 0);
    worker.set_deadline(request, Instant::now() + ANSWER_WITHIN);
    Ok(worker.wait_for(request).result?.peer)
}

/// Connects to the follower: at `dials` between hosts, and otherwise at `address`.
pub fn reach(worker: &mut Worker, address: &str, dials: Option<&str>) -> Result<Peer> {
    if let Some(host_port) = dials {
        return Ok(dial(worker, host_port)?);
    }
    let peer = worker.peer(&address.parse()?);
    let request = worker.connect(peer, 0);
    Ok(worker.wait_for(request).result?.peer)
}

fn dial_patiently(worker: &mut Worker, host_port: &str) -> Result<Peer> {
    let give_up = Instant::now() + LISTENER_GRACE;
    loop {
        match dial(worker, host_port) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let seconds = ANSWER_WITHIN.as_secs();
                bail!(
                    "{host_port:?} did not answer in {seconds} s; is `selvedge bench --listen` running there?"
                )
            }
            Err(error) if error.kind() != ErrorKind::Unreachable => return Err(error.into()),
            Err(_) if Instant::now() < give_up => std::thread::sleep(Duration::from_millis(50)),
            Err(error) => bail!("{error}; is `selvedge bench --listen` running there?"),
            Ok(peer) => return Ok(peer),
        }
    }
}

fn hear_follower(control: &mut Worker, follower: Peer) -> Result<String> {
    let answer: Opened = hear(control, control::from(follower))?;
    answer.map_err(|why| anyhow!("on the other side, {}", why.replace(char::is_control, "?")))
}

impl<'a> Leader<'a> {
    pub fn start(dials: Option<&'a str>, wanted: &[Transport]) -> Result<Self> {
        let local = dials.is_none();
        let context = confine(super::builder(), None, local).build()?;
        let transports = choose_transports(wanted, local)?;
        let mut control = context.worker()?;
        // The second process starts before this one is pinned, since it inherits the allowed CPUs.
        let (follower, _second) = match dials {
            Some(host_port) => (dial_patiently(&mut control, host_port)?, None),
            None => start_second(&mut control).map(|(peer, second)| (peer, Some(second)))?,
        };
        let seating = Seating::survey(local);
        let theirs = hear_follower(&mut control, follower)?;
        let mut _placement = context.pin_thread()?;
        // The other "host" may be a network namespace of this one, whose claim on a core is not seen.
        if place(_placement.cpu()) == theirs {
            _placement = context.pin_thread()?;
        }
        let (places, seating) = ([place(_placement.cpu()), theirs], seating.beside(&_placement));
        Ok(Self { transports, places, dials, control, follower, seating, _placement, _second })
    }

    pub fn finish(mut self) -> Result<()> {
        tell(&mut self.control, self.follower, &None::<Open>)
    }

    /// When the follower gives up, this side only sees it leave. Its reason is the better one.
    fn with_last_word(&mut self, error: anyhow::Error) -> anyhow::Error {
        let last_word = control::from(self.follower).deadline(Instant::now() + LAST_WORD);
        match self.control.probe_blocking(last_word) {
            Ok(_) => hear_follower(&mut self.control, self.follower).err().unwrap_or(error),
            Err(_) => error,
        }
    }

    pub fn open(
        &mut self,
        transport: Transport,
        idle_peers: u16,
        trial: Option<Trial>,
    ) -> Result<Line> {
        let builder = builder_for(transport, self.dials.is_none());
        let mut session = Session::open(builder, transport, idle_peers, trial)?;
        let open = Open { transport: transport.name().into(), idle_peers, trial };
        tell(&mut self.control, self.follower, &Some(open))?;
        let address = hear_follower(&mut self.control, self.follower)?;
        let peer = reach(&mut session.worker, &address, self.dials)?;
        let transport = session.worker.path(peer).context("the link has no path")?.transport;
        Ok(Line { transport, session, peer })
    }

    /// Also gives the CPUs of the test's other threads.
    pub fn measure(
        &mut self,
        line: &mut Line,
        pass: Pass,
        timed: Duration,
    ) -> Result<(Measured, Vec<Option<usize>>)> {
        let (session, peer) = (&mut line.session, line.peer);
        let mut run = || {
            tell(&mut session.worker, peer, &Order::Begin(pass))?;
            let other_cpus = if pass.test.uses_engine() {
                threaded::call_on(session, peer, pass.test, &self.seating, self.dials)?.into()
            } else if pass.test.is_one_sided() {
                thread_pool::gather(session, peer, &pass, &self.seating, self.dials)?
            } else {
                Vec::new()
            };
            let measured = pacing::measure(session, peer, pass, timed)?;
            session.end_row().map(|()| (measured, other_cpus))
        };
        run().map_err(|error| self.with_last_word(error))
    }
}
