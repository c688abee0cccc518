//! Dials and listens by `host:port`, each once its name has been looked up.

use std::net::SocketAddr;

use selvedge_core::{Error, ErrorKind, Request, error};

use super::connector::{Connector, Goal, Outcome};
use crate::contain;
use crate::names::{HostName, Lookup, host_and_port};
use crate::os_error::system_error;
use crate::poller::Token;
use crate::roster::Roster;

type Report = Box<dyn FnOnce(Result<SocketAddr, Error>) + Send>;

/// Tells whoever asked for a listener how that went. It does so exactly once, even if it is dropped.
pub(super) struct Listening(Option<Report>);

impl Listening {
    fn end(&mut self, result: Result<SocketAddr, Error>) {
        if let Some(report) = self.0.take() {
            contain(|| report(result));
        }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let text = "the worker stopped listening, or ended, while the name was being looked up";
        self.end(Err(error::new(ErrorKind::Cancelled, text)));
    }
}

/// What a lookup is for.
pub(super) enum Purpose {
    Dial(Request),
    Listen(Listening),
}

impl Purpose {
    pub fn goal(&self) -> Option<Goal> {
        match self {
            Self::Dial(request) => Some(Goal::Named(*request)),
            Self::Listen(_) => None,
        }
    }
}

impl Connector {
    pub fn dial_named(&mut self, request: Request, host_port: &str, roster: &Roster) {
        self.look_up(host_port, Purpose::Dial(request), roster);
    }

    pub fn listen_named(&mut self, host_port: &str, report: Report, roster: &Roster) {
        self.look_up(host_port, Purpose::Listen(Listening(Some(report))), roster);
    }

    pub fn stop_listening(&mut self) {
        self.listeners.close_named();
        self.lookups.retain(|_, (_, purpose)| purpose.goal().is_some());
    }

    fn look_up(&mut self, host_port: &str, purpose: Purpose, roster: &Roster) {
        let id = self.number();
        let started = Lookup::start(host_port).and_then(|lookup| {
            // By edges, since the lookup's thread may keep the bell open a little longer.
            let watch = |bell| self.poller.add_edges(bell, Token::Attempt(id));
            let watched = lookup.bell().map_or(Ok(()), watch);
            watched.map(|()| lookup).map_err(|cause| system_error("look up a name", cause))
        });
        match started {
            Ok(lookup) => {
                self.lookups.insert(id, (lookup, purpose));
                self.advance_lookup(id, roster);
            }
            Err(error) => self.proceed(purpose, host_port, Err(error), roster),
        }
    }

    pub(super) fn advance_lookup(&mut self, id: u64, roster: &Roster) {
        if let Some(found) = self.lookups.get(&id).and_then(|(lookup, _)| lookup.result())
            && let Some((lookup, purpose)) = self.lookups.remove(&id)
        {
            self.proceed(purpose, lookup.text(), found, roster);
        }
    }

    fn proceed(
        &mut self,
        purpose: Purpose,
        text: &str,
        found: Result<Vec<SocketAddr>, Error>,
        roster: &Roster,
    ) {
        match (purpose, found) {
            (Purpose::Dial(request), Ok(found)) => self.dial_found(request, text, found, roster),
            (Purpose::Dial(request), Err(error)) => {
                self.outcomes.push(Outcome::Unresolved(request, error))
            }
            (Purpose::Listen(mut listening), found) => {
                let found = found.map(|found| self.with_reachable(text, found));
                let bound = found.and_then(|found| self.listeners.open_named(text, found));
                listening.end(bound.inspect(|&bound| self.warn_if_keyless(bound)));
            }
        }
    }

    /// Debian's `/etc/hosts` gives the host's own name a loopback address, and other hosts know better.
    fn with_reachable(&self, text: &str, mut found: Vec<SocketAddr>) -> Vec<SocketAddr> {
        let (Ok((HostName::Name(name), port)), true) =
            (host_and_port(text.trim()), found.iter().all(|address| address.ip().is_loopback()))
        else {
            return found;
        };
        let label = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
        if label(&name) == label(&self.host.name)
            && label(&name).is_some_and(|it| it != "localhost")
        {
            found.extend(self.host.interfaces().iter().map(|it| SocketAddr::new(it.ip, port)));
        } else if !name.to_ascii_lowercase().contains("localhost") {
            crate::note!(
                Warn,
                "{name:?} means loopback here, so no other host can reach that listener; listen on 0.0.0.0"
            );
        }
        found
    }

    fn warn_if_keyless(&self, bound: SocketAddr) {
        let config = &self.host.config;
        if config.key.is_none() && !config.allow_keyless && !bound.ip().is_loopback() {
            crate::note!(
                Warn,
                "the listener on {bound} has no key, so it serves loopback only; set \
                 SELVEDGE_KEY or SELVEDGE_KEY_FILE on both sides"
            );
        }
    }
}
