//! The side that chooses the tests, keeps the time and prints.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use selvedge::{Builder, ErrorKind, Event, Peer, Transport, Worker};

use super::control::{self, Open, Opened, Order, Pass, hear, tell};
use super::options::Options;
use super::report::{Report, place};
use super::seating::Seating;
use super::session::{Session, require, why_unusable};
use super::{ANSWER_WITHIN, confine, crew, pacing, threaded};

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

struct Leader<'a> {
    options: &'a Options,
    control: Worker,
    follower: Peer,
    seating: Seating,
}

pub fn run(options: &Options) -> Result<()> {
    options.check()?;
    let local = options.connect.is_none();
    let context = confine(super::builder(), None, local).build()?;
    let transports = choose_transports(options)?;
    let mut control = context.worker()?;
    // The second process starts before this one is pinned, since it inherits the allowed CPUs.
    let (follower, _second) = match &options.connect {
        Some(host_port) => (dial_patiently(&mut control, host_port)?, None),
        None => start_second(&mut control).map(|(peer, second)| (peer, Some(second)))?,
    };
    let mut leader = Leader { options, control, follower, seating: Seating::survey(local) };
    let theirs = leader.hear_follower()?;
    let mut placement = context.pin_thread()?;
    // The other "host" may be a network namespace of this one, whose claim on a core is not seen.
    if place(placement.cpu()) == theirs {
        placement = context.pin_thread()?;
    }
    leader.seating = leader.seating.beside(&placement);

    let mut report = Report::new(options, transports.len(), [place(placement.cpu()), theirs]);
    let measured =
        transports.into_iter().try_for_each(|transport| leader.measure(transport, &mut report));
    // What was measured before a failure is still printed.
    let printed = report.finish();
    measured?;
    tell(&mut leader.control, follower, &None::<Open>)?;
    printed
}

/// It is quiet, since the first context has given the warnings.
fn builder_for(transport: Transport, options: &Options) -> Builder {
    confine(super::builder().set("log", "error"), Some(transport), options.connect.is_none())
}

fn choose_transports(options: &Options) -> Result<Vec<Transport>> {
    options.transport.iter().try_for_each(|&each| require(builder_for(each, options), each))?;
    if !options.transport.is_empty() {
        return Ok(options.transport.clone());
    }
    let mut usable = Vec::new();
    for &transport in Transport::CHOICES {
        match why_unusable(builder_for(transport, options), transport) {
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
    pipe?.write_all(control.address().to_text().as_bytes()).map_err(|cause| anyhow!("{cause}"))?;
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

impl Leader<'_> {
    fn hear_follower(&mut self) -> Result<String> {
        let answer: Opened = hear(&mut self.control, control::from(self.follower))?;
        answer.map_err(|why| anyhow!("on the other side, {}", why.replace(char::is_control, "?")))
    }

    /// When the follower gives up, this side only sees it leave. Its reason is the better one.
    fn with_last_word(&mut self, error: anyhow::Error) -> anyhow::Error {
        let last_word = control::from(self.follower).deadline(Instant::now() + LAST_WORD);
        match self.control.probe_blocking(last_word) {
            Ok(_) => self.hear_follower().err().unwrap_or(error),
            Err(_) => error,
        }
    }

    fn measure(&mut self, transport: Transport, report: &mut Report) -> Result<()> {
        match self.connect(transport) {
            Ok((mut session, peer)) => self
                .run_cases(&mut session, peer, report)
                .map_err(|error| self.with_last_word(error)),
            Err(error) if self.options.transport.is_empty() => {
                report.skip(transport, &error);
                Ok(())
            }
            Err(error) => Err(error.context(format!("cannot measure {transport}"))),
        }
    }

    fn connect(&mut self, transport: Transport) -> Result<(Session, Peer)> {
        let idle_peers = self.options.idle_peers;
        let mut session =
            Session::open(builder_for(transport, self.options), transport, idle_peers)?;
        let open = Open { transport: transport.name().into(), idle_peers };
        tell(&mut self.control, self.follower, &Some(open))?;
        let address = self.hear_follower()?;
        let peer = reach(&mut session.worker, &address, self.options.connect.as_deref())?;
        Ok((session, peer))
    }

    fn run_cases(&self, session: &mut Session, peer: Peer, report: &mut Report) -> Result<()> {
        let transport = session.worker.path(peer).context("the link has no path")?.transport;
        let Options { buffers, verify, threads, ref connect, .. } = *self.options;
        let timed =
            if self.options.tests.is_empty() { pacing::BRIEFLY_TIMED } else { pacing::TIMED };
        for (test, size) in self.options.cases() {
            report.begin(test, transport, size);
            let pass = Pass { test, size, count: 2, threads, buffers, verify };
            tell(&mut session.worker, peer, &Order::Begin(pass))?;
            let other_cpus = if test.uses_engine() {
                threaded::call_on(session, peer, test, &self.seating, connect.as_deref())?.into()
            } else if test.is_one_sided() {
                crew::gather(session, peer, &pass, &self.seating, connect.as_deref())?
            } else {
                Vec::new()
            };
            report.add(pacing::measure(session, peer, pass, timed)?, transport, &other_cpus)?;
            session.end_row()?;
        }
        tell(&mut session.worker, peer, &Order::EndSession)
    }
}
