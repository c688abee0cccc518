//! The side that answers: a second process on this host, or `--listen`.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use selvedge::{Address, Builder, Context, Event, Peer, Selector, Worker};

use super::control::{self, Open, Opened, Order, hear, tell};
use super::options::{MAX_IDLE_PEERS, MAX_SIZE, MAX_THREADS, transport_named};
use super::seating::Seating;
use super::session::{Session, require};
use super::{confine, passes, thread_pool, threaded};

const LOOK_AT_LEADER_EVERY: Duration = Duration::from_millis(2);

struct Follower {
    builder: Builder,
    context: Context,
    control: Worker,
    leader: Peer,
    /// Where each session's worker listens in turn, so that it is reached as the first was.
    listens_at: Option<String>,
}

pub fn serve_parent() -> Result<()> {
    // The leader has given the warnings that this environment calls for, and gives any error.
    let builder = super::builder().set("log", "error");
    let address: Address = std::io::read_to_string(std::io::stdin())?.parse()?;
    let context = confine(builder.clone(), None, true).build()?;
    let mut control = context.worker()?;
    let leader = control.peer(&address);
    if (Follower { builder, context, control, leader, listens_at: None }).serve().is_err() {
        std::process::exit(1);
    }
    Ok(())
}

pub fn serve_remote(host_port: &str) -> Result<()> {
    let context = super::builder().build()?;
    let mut control = context.worker()?;
    let bound = control.listen(host_port)?;
    eprintln!("listening on {bound}");
    let leader = loop {
        match control.next_event() {
            Some(Event::Arrived { peer, .. }) => break peer,
            Some(_) => {}
            None => _ = control.wait(None),
        }
    };
    control.stop_listening();
    let host = host_port.rsplit_once(':').map_or(host_port, |(host, _)| host);
    let listens_at = Some(format!("{host}:{}", bound.port()));
    Follower { builder: super::builder().set("log", "error"), context, control, leader, listens_at }
        .serve()
}

impl Follower {
    fn serve(mut self) -> Result<()> {
        let result = self.serve_sessions();
        if let Err(error) = &result {
            _ = tell(&mut self.control, self.leader, &Opened::Err(format!("{error:#}")));
        }
        result
    }

    fn serve_sessions(&mut self) -> Result<()> {
        let seating = Seating::survey(self.listens_at.is_none());
        let placement = self.context.pin_thread()?;
        let seating = seating.beside(&placement);
        tell(&mut self.control, self.leader, &Opened::Ok(super::report::place(placement.cpu())))?;
        while let Some(open) = hear::<Option<Open>>(&mut self.control, control::from(self.leader))?
        {
            let session = self.open(&open);
            let opened = session.as_ref().map(|session| {
                control::unless_remote(session.worker.address(), self.listens_at.as_deref())
            });
            tell(&mut self.control, self.leader, &opened.map_err(|error| format!("{error:#}")))?;
            if let Ok(mut session) = session
                && let Some(peer) = self.await_leader(&mut session)?
            {
                // The port is needed again for each engine.
                session.worker.stop_listening();
                self.answer(&mut session, peer, &seating)?;
            }
        }
        Ok(())
    }

    fn open(&self, open: &Open) -> Result<Session> {
        let transport =
            transport_named(&open.transport).context("the leader asks for an unknown transport")?;
        ensure!(open.idle_peers <= MAX_IDLE_PEERS, "the leader asks for too many idle peers");
        let builder = confine(self.builder.clone(), Some(transport), self.listens_at.is_none());
        require(builder.clone(), transport)?;
        let mut session = Session::open(builder, transport, open.idle_peers, open.trial)?;
        if let Some(host_port) = &self.listens_at {
            session.worker.listen(host_port)?;
        }
        Ok(session)
    }

    /// `None` if the leader could not connect, and has moved on.
    fn await_leader(&mut self, session: &mut Session) -> Result<Option<Peer>> {
        let soon = |selector: Selector| selector.deadline(Instant::now() + LOOK_AT_LEADER_EVERY);
        while self.control.probe(control::from(self.leader))?.is_none() {
            if let Ok(status) = session.worker.probe_blocking(soon(control::anyone())) {
                return Ok(Some(status.peer));
            }
        }
        Ok(None)
    }

    fn answer(&self, session: &mut Session, leader: Peer, seating: &Seating) -> Result<()> {
        let mut sender = leader;
        loop {
            match hear(&mut session.worker, control::from(leader))? {
                Order::Begin(pass) | Order::Run(pass)
                    if pass.size > MAX_SIZE || pass.threads > MAX_THREADS =>
                {
                    bail!("the leader asks for messages that are too long, or too many threads")
                }
                Order::Begin(pass) => {
                    session.end_row()?;
                    let (test, listens_at) = (pass.test, self.listens_at.as_deref());
                    if test.uses_engine() {
                        sender = threaded::host(session, leader, test, seating, listens_at)?;
                    } else if test.is_one_sided() {
                        thread_pool::admit(session, leader, &pass, listens_at)?;
                    }
                }
                Order::Run(pass) => passes::follow(session, leader, sender, pass)?,
                Order::EndSession => return Ok(()),
            }
        }
    }
}
