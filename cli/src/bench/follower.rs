//! The side that answers: a second process on this host, or `--listen`.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use selvedge::{Address, Builder, Context, Event, Peer, Selector, Worker};

use super::confine;
use super::control::{self, Open, Opened, Pass, hear, tell};
use super::options::{MAX_IDLE_PEERS, MAX_SIZE, Test, transport_named};
use super::session::{Session, require};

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
            Some(Event::Arrived(peer)) => break peer,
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
        let placement = self.context.pin_thread()?;
        tell(&mut self.control, self.leader, &Opened::Ok(super::report::place(&placement)))?;
        while let Some(open) = hear::<Option<Open>>(&mut self.control, control::from(self.leader))?
        {
            let session = self.open(&open);
            let opened = session.as_ref().map(|session| session.worker.address().to_text());
            // An address is a secret, and the control link is not encrypted.
            let opened =
                opened.map(|text| if self.listens_at.is_some() { String::new() } else { text });
            tell(&mut self.control, self.leader, &opened.map_err(|error| format!("{error:#}")))?;
            if let Ok(mut session) = session
                && let Some(peer) = self.await_leader(&mut session)?
            {
                answer(&mut session, peer)?;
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
        let mut session = Session::open(builder, transport, open.idle_peers)?;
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
}

fn answer(session: &mut Session, peer: Peer) -> Result<()> {
    while let Some(pass) = hear::<Option<Pass>>(&mut session.worker, control::from(peer))? {
        ensure!(pass.size <= MAX_SIZE, "the leader asks for messages that are too long");
        session.prepare(&pass, false)?;
        tell(&mut session.worker, peer, &())?;
        if pass.test == Test::Latency {
            session.pong(peer, &pass)?;
        } else {
            let receive = if pass.verify {
                Session::receive_stream::<true>
            } else {
                Session::receive_stream::<false>
            };
            let arrived = receive(session, peer, pass)?;
            tell(&mut session.worker, peer, &arrived)?;
        }
    }
    Ok(())
}
