//! Handlers for active messages, and what they can do.

mod payload;
mod responder;

pub use payload::Payload;
pub use responder::Responder;
use responder::Sequels;
use selvedge_core::{NoReply, Queue};
use selvedge_transports::{contain, note};

use crate::buffer::Protocol;
use crate::{ActiveMessage, Completion};

/// Where the receives that handlers start complete.
const PAYLOADS: Queue = Queue::above(0);

pub(crate) type Handler = Box<dyn FnMut(&mut Responder<'_>, &ActiveMessage<'_>) + Send>;

#[derive(Default)]
pub(crate) struct Handlers {
    by_id: Vec<Option<Handler>>,
    sequels: Sequels,
    /// The worker is going, so a message with no handler is no surprise.
    is_closed: bool,
}

impl Handlers {
    pub fn set(&mut self, id: u16, handler: Option<Handler>) {
        let id = usize::from(id);
        self.by_id.resize_with(self.by_id.len().max(id + 1), || None);
        let last = std::mem::replace(&mut self.by_id[id], handler);
        contain(|| drop(last));
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.by_id.drain(..).flatten().for_each(|handler| _ = contain(|| drop(handler)));
    }

    pub fn responder<'a>(&'a mut self, protocol: &'a mut Protocol) -> Responder<'a> {
        Responder { protocol, sequels: &mut self.sequels }
    }

    #[inline(always)]
    pub fn run(&mut self, protocol: &mut Protocol, message: &ActiveMessage<'_>) -> Option<NoReply> {
        let Some(Some(handler)) = self.by_id.get_mut(usize::from(message.id())) else {
            return self.warn(protocol, message, NoReply::NoHandler);
        };
        let mut responder = Responder { protocol, sequels: &mut self.sequels };
        if !contain(|| handler(&mut responder, message)) {
            return self.warn(protocol, message, NoReply::Panicked);
        }
        protocol.make_news();
        // A short payload's sequel comes before the next message's handler.
        self.run_sequels(protocol);
        None
    }

    pub fn has_sequels(protocol: &Protocol) -> bool {
        protocol.has_finished(PAYLOADS)
    }

    /// Runs what follows the receives that have ended, and says whether there were any.
    #[inline(always)]
    pub fn run_sequels(&mut self, protocol: &mut Protocol) -> bool {
        let mut any = false;
        while let Some(finished) = protocol.next_payload(PAYLOADS) {
            self.run_sequel(protocol, Completion::new(finished));
            any = true;
        }
        any
    }

    #[inline(never)]
    fn run_sequel(&mut self, protocol: &mut Protocol, mut completion: Completion) {
        let (sequel, caller) = self.sequels.remove(std::mem::take(&mut completion.token) as usize);
        let mut responder = self.responder(protocol);
        if !contain(|| sequel(&mut responder, completion)) {
            note!(Warn, "what followed the receive of an active message's payload panicked");
            caller.into_iter().for_each(|caller| protocol.fail_call(caller, NoReply::Panicked));
        }
        protocol.make_news();
    }

    /// Speaks of a peer's first such message, and then ever more seldom.
    #[cold]
    fn warn(
        &self,
        protocol: &Protocol,
        message: &ActiveMessage<'_>,
        why: NoReply,
    ) -> Option<NoReply> {
        if self.is_closed {
            // The close that follows is the answer.
            _ = message.promise_reply();
            return None;
        }
        let count = protocol.counters(message.peer()).map_or(0, |counters| counters.unhandled) + 1;
        if count.is_power_of_two() {
            let (id, name) = (message.id(), protocol.name(message.peer()));
            let cause = match why {
                NoReply::NoHandler => "is not set; set it before peers can send to it",
                _ => "panicked",
            };
            note!(
                Warn,
                "an active message from {name} was dropped ({count} so far): handler {id} {cause}"
            );
        }
        Some(why)
    }
}
