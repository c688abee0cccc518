//! The layer above the protocol, whose handlers do as the script says.

use selvedge_core::frame::{Header, kind};
use selvedge_core::memory::Span;
use selvedge_core::{Above, Active, ActiveMessage, Claim, NoReply, Peer, Queue, Target, Violation};

use super::link::{ScriptedLink, touch};
use super::memory::Capped;
use super::{Worker, regions};

#[derive(Default)]
pub struct Handlers {
    /// Each bit makes a handler do one more thing.
    pub plan: u8,
    pub claims: Vec<Claim>,
    /// Receives whose continuations have not run.
    pub receiving: usize,
}

impl Handlers {
    /// Runs what is due, and says whether there was any.
    pub fn serve(&mut self, protocol: &mut Worker) -> bool {
        let worked = protocol.serve_raised(self.plan & 128 != 0, self);
        let ended = std::iter::from_fn(|| protocol.next_payload(Queue::above(0))).count();
        self.receiving = self.receiving.checked_sub(ended).expect("a receive ends only once");
        worked || ended > 0
    }
}

impl Above<ScriptedLink, Capped> for Handlers {
    fn on_active(&mut self, protocol: &mut Worker, message: &ActiveMessage<'_>) -> Option<NoReply> {
        let does = |bit: u8| self.plan >> bit & 1 != 0;
        if does(0) {
            let target =
                if does(1) { Target::Buffer(Capped(vec![0; 150])) } else { Target::Allocate };
            let claim = protocol.claim_payload(message);
            protocol.receive_payload(Queue::above(0), claim, target, 0);
            self.receiving += 1;
        } else if does(1) {
            self.claims.extend(protocol.claim_payload(message));
        }
        let answer = || Capped(vec![0; if does(2) { 20_000 } else { 8 }]);
        if let Some(caller) = does(3).then(|| message.promise_reply()).flatten() {
            _ = protocol.post_reply(caller, answer());
        }
        if does(4) {
            _ = protocol.post_active(Active::new(message.peer(), 0), answer());
        }
        std::hint::black_box([message.header(), message.payload().unwrap_or_default()].concat());
        does(5).then_some(NoReply::Panicked)
    }

    unsafe fn on_frame(
        &mut self,
        protocol: &mut Worker,
        peer: Peer,
        (header, body): (Header, Span),
    ) -> Result<(), Violation> {
        // SAFETY: the caller keeps `body` readable until this returns.
        unsafe { touch(body) };
        match header.kind() {
            kind::ATTACHED | kind::REVOKE => regions::on_frame(protocol, peer, header),
            _ if self.plan & 64 == 0 => Ok(()),
            _ => Err("the script says so"),
        }
    }
}
