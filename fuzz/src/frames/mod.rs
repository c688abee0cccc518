//! Feeds a peer's arbitrary frames to a protocol that has operations under way.

mod handlers;
mod link;
mod memory;
mod rdma;
mod regions;
mod remote;

use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::frame::{Header, kind};
use selvedge_core::{
    Active, Envelope, ErrorKind, Peer, Protocol, Queue, Request, Selector, Target,
};

use handlers::Handlers;
use link::ScriptedLink;
use memory::Capped;
use regions::Regions;
use remote::ScriptedAdapter;

use crate::input::Input;

type Worker = Protocol<ScriptedLink, Capped>;

struct Victim {
    protocol: Worker,
    handlers: Handlers,
    regions: Regions,
    peer: Peer,
    pending: Vec<Request>,
}

impl Victim {
    fn new(input: &mut Input) -> Self {
        let mut protocol = Protocol::new(usize::from(input.byte()) << 12, 0);
        let peer = protocol.add_peer("the script".into());
        let mut link = ScriptedLink::default();
        let shape = input.byte();
        (link.stream, link.has_direct) = (shape & 1 != 0, shape & 2 != 0);
        link.adapter = (shape & 6 == 4).then(ScriptedAdapter::default);
        protocol.attach(peer, link, "the script".into());
        let pending = vec![
            protocol.receive(Selector::tag(0), Target::Buffer(Capped(vec![0; 300])), 0),
            protocol.receive(Selector::tag(1).from(peer), Target::Allocate, 0),
            protocol.send(Envelope::new(peer, 0), Capped(vec![0; 300]), 0),
        ];
        let regions = Regions::expose(&mut protocol, peer);
        Self { protocol, handlers: Handlers::default(), regions, peer, pending }
    }

    fn act_as_peer(&mut self, action: usize, input: &mut Input) {
        let Some(link) = self.protocol.link_mut(self.peer) else { return };
        match (action, &mut link.adapter) {
            (0, _) => link.full ^= true,
            (1, Some(adapter)) => adapter.refuses ^= true,
            (2, Some(adapter)) => adapter.land(input.byte().into()),
            (3, Some(adapter)) => adapter.answer(input.word(&[]) as u32),
            (4, Some(adapter)) => adapter.commits = input.word(&[]) as u32,
            (5, Some(_)) => _ = link.rdma.end_oldest(input.byte() < 240),
            (1, None) => link.copies_fail ^= true,
            (2, None) => {
                _ = link
                    .shared_word(input.byte().into())
                    .fetch_xor(1 << (input.byte() % 64), Relaxed)
            }
            (3, None) => link.shared_word(input.byte().into()).store(input.word(&[]), Relaxed),
            (6, _) => {
                // A well-formed description, without which no access gets far.
                let header = Header::new(kind::ATTACHED, 0, input.word(&[]));
                let bits = u16::from_le_bytes([!input.byte(), input.byte() / 224]);
                link.incoming
                    .push_back((header.with_flags(input.byte()).with_channel(bits), vec![]));
            }
            _ => link.incoming.push_back(input.frame(&link.heard)),
        }
    }

    fn act_as_program(&mut self, action: usize, input: &mut Input) {
        let Self { protocol, peer, pending, .. } = self;
        let (choice, peer) = (input.byte(), *peer);
        let selector = Selector::tag((choice & 3).into()).ignore((choice >> 2 & 3).into());
        let selector = if choice & 16 == 0 { selector } else { selector.from(peer) };
        let envelope = Envelope::new(peer, 0);
        let mut buffer = || Capped(vec![0; input.length()]);
        let request = match action {
            0 => protocol.send(envelope, buffer(), 0),
            1 => protocol.send(envelope.synchronous(), buffer(), 0),
            2 => return drop(protocol.try_send(envelope, &buffer().0)),
            3 => protocol.receive(selector, Target::Buffer(buffer()), 0),
            4 => protocol.receive(selector, Target::Allocate, 0),
            5 => match protocol.claim(&selector) {
                Ok(Some(claim)) if choice & 32 == 0 => return protocol.unclaim(claim),
                Ok(Some(claim)) => protocol.receive(Selector::claimed(claim), Target::Allocate, 0),
                _ => return,
            },
            6 if choice < 192 => protocol.flush(peer, 0),
            6 => protocol.close(peer, 0),
            _ => {
                let request = pending.iter().rev().nth(usize::from(choice % 8));
                return request.into_iter().for_each(|&r| protocol.cancel(r, ErrorKind::Cancelled));
            }
        };
        pending.push(request);
    }

    fn use_active_messages(&mut self, input: &mut Input) {
        let Self { protocol, handlers, peer, pending, .. } = self;
        let (choice, active) = (input.byte(), Active::new(*peer, 0));
        // Twice the length, to pass what goes in one frame.
        let buffer = Capped(vec![0; 2 * input.length()]);
        pending.extend(match choice % 4 {
            0 => Some(protocol.send_active(active, buffer, 0)),
            1 => handlers
                .claims
                .pop()
                .map(|claim| protocol.receive(Selector::claimed(claim), Target::Buffer(buffer), 0)),
            _ => Some(protocol.call(active, buffer, 0)),
        });
    }

    fn progress(&mut self) -> bool {
        self.protocol.progress() | self.handlers.serve(&mut self.protocol)
    }

    fn collect(&mut self) {
        while let Some(finished) = self.protocol.next_finished(Queue::PROGRAM) {
            let at = self.pending.iter().position(|&request| request == finished.request);
            self.pending.remove(at.expect("an operation ends only once"));
        }
    }

    /// The peer dies. Everything must then end, and another peer must still be served.
    fn finish(mut self) {
        if let Some(link) = self.protocol.link_mut(self.peer) {
            link.ended = true;
        }
        assert!((0..1_000_000).any(|_| !self.progress()), "it never came to rest");
        assert_eq!(self.protocol.present_peers(), []);
        let [(_, Some(link))] = &mut self.protocol.take_ended()[..] else {
            panic!("no link ended")
        };
        assert!(!link.rdma.holds_buffers(), "a link was dropped while its adapter had a buffer");
        assert!(link.adapter.as_ref().is_none_or(ScriptedAdapter::is_idle));
        self.protocol.cancel_receives(ErrorKind::Cancelled);
        self.collect();
        assert_eq!((&self.pending[..], self.handlers.receiving), (&[][..], 0));
        self.regions.check(&mut self.protocol);

        let bystander = self.protocol.add_peer("a bystander".into());
        let mut link = ScriptedLink::default();
        link.incoming.push_back((Header::new(kind::EAGER, 0, 0).with_body_len(2), vec![4, 2]));
        self.protocol.attach(bystander, link, "a bystander".into());
        self.protocol.progress();
        self.protocol.receive(Selector::any().from(bystander), Target::Allocate, 0);
        assert_eq!(self.protocol.next_finished(Queue::PROGRAM).unwrap().memory.0, [4, 2]);
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    let mut victim = Victim::new(&mut input);
    while !input.is_spent() {
        match input.below(40) {
            action @ 0..16 => victim.act_as_peer(action, &mut input),
            action @ 16..24 => victim.act_as_program(action - 16, &mut input),
            24 => _ = victim.protocol.trim(),
            25 => victim.use_active_messages(&mut input),
            26 => victim.handlers.plan = input.byte(),
            27..33 => {
                let Victim { protocol, regions, peer, pending, .. } = &mut victim;
                pending.extend(regions.act(protocol, *peer, &mut input));
            }
            _ => _ = victim.progress(),
        }
        victim.collect();
    }
    victim.finish();
}
