//! The measured loops of a worker that its own thread drives. With `ACTIVE` they send active
//! messages, and otherwise tagged ones.
//!
//! Operations borrow the session's slots. That is sound because each loop waits for all that it
//! started, and after an error the session is only dropped, its worker first.

use anyhow::{Result, anyhow};
use selvedge::{
    Active, Buffer, Completion, Envelope, Error, ErrorKind, Peer, Selector, Transport, Worker,
};

use super::control::Pass;
use super::memory::{check, fill};
use super::rally::Rally;
use super::session::{Session, WINDOW, can_try};

pub const TAG: u64 = 7;
pub const HANDLER: u16 = 7;

#[cold]
pub fn cut_short(sent: usize, arrived: usize) -> anyhow::Error {
    anyhow!("a message of {sent} bytes arrived as {arrived}")
}

/// Checks that an operation moved a whole message, and gives its token.
#[inline(always)]
pub fn whole(completion: Completion, pass: &Pass) -> Result<u64> {
    let Completion { result, token, buffer, .. } = completion;
    drop(buffer);
    let len = result?.len;
    if len != pass.size {
        return Err(cut_short(pass.size, len));
    }
    Ok(token)
}

#[inline(always)]
fn try_send<const ACTIVE: bool>(
    worker: &mut Worker,
    peer: Peer,
    bytes: &[u8],
) -> Result<(), Error> {
    if ACTIVE {
        worker.try_send_active(Active::new(peer, HANDLER), bytes)
    } else {
        worker.try_send(Envelope::new(peer, TAG), bytes)
    }
}

#[inline(always)]
fn send<const ACTIVE: bool>(worker: &mut Worker, peer: Peer, buffer: Buffer, token: u64) {
    if ACTIVE {
        worker.send_active(Active::new(peer, HANDLER), buffer, token);
    } else {
        worker.send(Envelope::new(peer, TAG), buffer, token);
    }
}

#[inline(always)]
pub fn next_completion(worker: &mut Worker) -> Completion {
    loop {
        if let Some(completion) = worker.next_completion() {
            return completion;
        }
        worker.wait(None);
    }
}

pub struct Tagged<'a> {
    session: &'a mut Session,
    peer: Peer,
    pass: Pass,
    tries: bool,
}

impl<'a> Tagged<'a> {
    pub fn new(session: &'a mut Session, peer: Peer, pass: Pass) -> Self {
        Self { tries: can_try(&session.worker, peer, pass.size), session, peer, pass }
    }
}

impl Rally for Tagged<'_> {
    type Sending = bool;

    #[inline(always)]
    fn serve(&mut self, number: u64) -> Result<bool> {
        self.session.serve::<false>(self.peer, &self.pass, number, self.tries)
    }

    #[inline(always)]
    fn take(&mut self, number: u64, sending: bool) -> Result<()> {
        self.session.take(self.peer, &self.pass, number, sending)
    }

    fn finish(&mut self, sending: bool) -> Result<()> {
        if sending { whole(self.session.next(), &self.pass).map(drop) } else { Ok(()) }
    }
}

impl Session {
    /// Sends one message of a ping-pong, and says whether a completion will come for it.
    #[inline(always)]
    pub fn serve<const ACTIVE: bool>(
        &mut self,
        peer: Peer,
        pass: &Pass,
        number: u64,
        tries: bool,
    ) -> Result<bool> {
        // SAFETY: the last send has completed.
        let bytes = unsafe { self.outgoing.bytes(0) };
        if pass.verify {
            fill(bytes, number);
        }
        if tries {
            match try_send::<ACTIVE>(&mut self.worker, peer, bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                sent => return Ok(sent.map(|()| false)?),
            }
        }
        // SAFETY: see the top of this file.
        send::<ACTIVE>(&mut self.worker, peer, unsafe { self.outgoing.lend(0) }, 0);
        Ok(true)
    }

    /// Receives one message of a ping-pong, and sees out the send before it.
    #[inline(always)]
    pub fn take(&mut self, peer: Peer, pass: &Pass, number: u64, sending: bool) -> Result<()> {
        // SAFETY: see the top of this file.
        self.worker.receive(Selector::tag(TAG).from(peer), unsafe { self.incoming.lend(0) }, 0);
        for _ in 0..=u8::from(sending) {
            whole(self.next(), pass)?;
        }
        // SAFETY: the receive has completed.
        if pass.verify { check(unsafe { self.incoming.bytes(0) }, number) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Completion {
        next_completion(&mut self.worker)
    }

    /// Sends with up to a window in flight. A send's token is its slot.
    #[inline(never)]
    pub fn flood<const VERIFY: bool, const ACTIVE: bool>(
        &mut self,
        peer: Peer,
        pass: Pass,
    ) -> Result<()> {
        let window = if VERIFY { self.outgoing.count } else { WINDOW } as u64;
        // As in `ucx_perftest`, a message that goes at once has no request. On TCP a try-send
        // would be a system call of its own.
        let on_shm = self.worker.path(peer).is_some_and(|path| path.transport == Transport::Shm);
        let tries = on_shm && can_try(&self.worker, peer, pass.size);
        let (mut unused, mut free) = (1..window, Some(0));
        for number in 0..pass.count {
            let next = match free.take().or_else(|| unused.next()) {
                Some(slot) => slot,
                None => whole(self.next(), &pass)?,
            };
            let slot = if VERIFY { next as usize } else { 0 };
            if VERIFY {
                // SAFETY: the slot's last send has completed.
                fill(unsafe { self.outgoing.bytes(slot) }, number);
            }
            // SAFETY: see the top of this file.
            let buffer = unsafe { self.outgoing.lend(slot) };
            if tries
                && buffer
                    .as_slice()
                    .is_some_and(|bytes| try_send::<ACTIVE>(&mut self.worker, peer, bytes).is_ok())
            {
                free = Some(next);
            } else {
                send::<ACTIVE>(&mut self.worker, peer, buffer, next);
            }
        }
        let in_flight = unused.start - u64::from(free.is_some());
        (0..in_flight).try_for_each(|_| whole(self.next(), &pass).map(drop))
    }

    /// Receives match in order, so the nth gets the nth message. Its token says which, and where.
    #[inline(always)]
    fn post<const VERIFY: bool>(&mut self, peer: Peer, number: u64, slot: u64) {
        let (slot, token) = if VERIFY { (slot, number * WINDOW as u64 + slot) } else { (0, 0) };
        // SAFETY: see the top of this file. Only unchecked receives overlap.
        let buffer = unsafe { self.incoming.lend(slot as usize) };
        self.worker.receive(Selector::tag(TAG).from(peer), buffer, token);
    }

    /// Receives a tagged flood, and gives the number of messages that arrived whole.
    #[inline(never)]
    pub fn absorb<const VERIFY: bool>(&mut self, peer: Peer, pass: Pass) -> Result<u64> {
        let window = if VERIFY { self.incoming.count } else { WINDOW } as u64;
        (0..window.min(pass.count)).for_each(|number| self.post::<VERIFY>(peer, number, number));
        let mut arrived = 0;
        while arrived < pass.count {
            let token = whole(self.next(), &pass)?;
            let (number, slot) = (token / WINDOW as u64, token % WINDOW as u64);
            if VERIFY {
                // SAFETY: the slot's receive has completed.
                check(unsafe { self.incoming.bytes(slot as usize) }, number)?;
            }
            if arrived + window < pass.count {
                self.post::<VERIFY>(peer, arrived + window, slot);
            }
            arrived += 1;
        }
        Ok(arrived)
    }
}
