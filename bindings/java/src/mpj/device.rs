//! The device's state: one rank's worker and its unfinished transfers, from `Init` to `Finalize`.

use foldhash::HashMap;
use jni::JNIEnv;
use selvedge::{
    Completion, Context, Envelope, ErrorKind, Event, MAX_TRY_SEND, Request, Selector, Status,
    Worker,
};

use super::label::{self, ANY, OBJECTS_CHANNEL, Summary};
use super::ranks::Ranks;
use crate::boundary::{Fault, Result};
use crate::memory::{Bytes, Loan};

/// `niodev` never makes a send this short wait for its receive, and programs rely on that.
pub const BUFFERED_MAX: usize = 128 << 10;
/// Past this many bytes in copies, sends wait after all.
const COPIES_MAX: usize = 16 << 20;
/// The id of a send that is over, and the token of a copy.
pub const DONE: u64 = 0;

pub struct Device {
    /// First, so that it is dropped before the loans.
    pub worker: Worker,
    pub ranks: Ranks,
    transfers: HashMap<u64, Transfer>,
    last_id: u64,
    last_serial: u32,
    bytes_in_copies: usize,
    /// The first death. A collective cannot go on without any rank, so it ends every wait.
    failure: Option<Fault>,
}

#[derive(Default)]
pub struct Transfer {
    is_receive: bool,
    /// For the section and for the objects.
    unfinished: [Option<Request>; 2],
    pub status: Option<Status>,
    pub objects: Option<Vec<u8>>,
    pub fault: Option<Fault>,
    _loan: Loan,
}

/// What a thread waits for.
#[derive(Clone, Copy)]
pub enum Condition {
    Transfer(u64),
    Message(Selector),
}

pub struct Outgoing<'a> {
    pub to: i32,
    pub tag: u64,
    pub section: Bytes<'a>,
    pub objects: Option<Vec<u8>>,
    pub is_synchronous: bool,
}

impl Device {
    pub fn join(context: &Context) -> Result<Self> {
        let mut worker = context.worker()?;
        Ok(Self {
            ranks: Ranks::join(&mut worker)?,
            worker,
            transfers: HashMap::default(),
            last_id: DONE,
            last_serial: 0,
            bytes_in_copies: 0,
            failure: None,
        })
    }

    pub fn selector(&self, from: i32, context: i32, tag: i32) -> Result<Selector> {
        let selector = label::selector(context, tag);
        Ok(if from == ANY { selector } else { selector.from(self.ranks.peer(from)?) })
    }

    pub fn send(&mut self, env: &mut JNIEnv<'_>, outgoing: Outgoing<'_>) -> Result<u64> {
        let Outgoing { to, tag, section, objects, is_synchronous } = outgoing;
        self.check()?;
        let peer = self.ranks.peer(to)?;
        let len = section.len() + objects.as_ref().map_or(0, Vec::len);
        let may_copy = len <= BUFFERED_MAX && self.bytes_in_copies + len <= COPIES_MAX;
        let mut summary = section.view(env, Summary::of)?;
        if objects.is_some() {
            self.last_serial = Summary::serial_after(self.last_serial);
            summary.serial = self.last_serial;
        }
        let envelope = Envelope::new(peer, tag).immediate(summary.to_bits());
        let (id, mut transfer) = (self.last_id + 1, Transfer::default());
        let is_sent = !is_synchronous
            && section.len() <= MAX_TRY_SEND
            && match section.view(env, |bytes| self.worker.try_send(envelope, bytes))? {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                tried => tried.is_ok(),
            };
        if !is_sent {
            let is_eager = self.ranks.is_eager(&self.worker, peer, section.len());
            if may_copy && !is_synchronous && !(is_eager && section.is_direct()) {
                self.send_copy(envelope, section.to_vec(env)?);
            } else {
                // SAFETY: a transfer is dropped only when it has finished, or after the worker.
                let (buffer, loan) = unsafe { section.lend_or_copy(env) }?;
                let envelope = if is_synchronous { envelope.synchronous() } else { envelope };
                transfer._loan = loan;
                transfer.unfinished[0] = Some(self.worker.send(envelope, buffer, id));
            }
        }
        match (objects, Envelope::new(peer, summary.serial.into()).channel(OBJECTS_CHANNEL)) {
            (None, _) if is_sent => return Ok(DONE),
            (None, _) => {}
            (Some(objects), envelope) if may_copy => self.send_copy(envelope, objects),
            (Some(objects), envelope) => {
                transfer.unfinished[1] = Some(self.worker.send(envelope, objects, id));
            }
        }
        let id = if transfer.is_finished() { DONE } else { self.add(transfer) };
        // A short send may be in a batch, and the program may not call again for a while.
        self.progress();
        Ok(id)
    }

    fn send_copy(&mut self, envelope: Envelope, copy: Vec<u8>) {
        self.bytes_in_copies += copy.len();
        self.worker.send(envelope, copy, DONE);
    }

    pub fn receive(
        &mut self,
        env: &JNIEnv<'_>,
        wanted: Selector,
        destination: &Bytes<'_>,
    ) -> Result<u64> {
        // SAFETY: as in `send`.
        let lent = unsafe { destination.lend(env) }?;
        let (buffer, loan) =
            lent.ok_or_else(|| Fault::invalid("a receive needs a direct buffer"))?;
        let unfinished = [Some(self.worker.receive(wanted, buffer, self.last_id + 1)), None];
        Ok(self.add(Transfer { is_receive: true, unfinished, _loan: loan, ..Transfer::default() }))
    }

    fn add(&mut self, transfer: Transfer) -> u64 {
        self.last_id += 1;
        self.transfers.insert(self.last_id, transfer);
        self.last_id
    }

    pub fn progress(&mut self) {
        self.worker.progress();
        self.drain_queues();
    }

    pub fn drain_queues(&mut self) {
        while let Some(completion) = self.worker.next_completion() {
            self.complete(completion);
        }
        while let Some(event) = self.worker.next_event() {
            if let Event::Failed { peer, error, .. } = event
                && let Some(rank) = self.ranks.rank(peer)
            {
                let text = format!("rank {rank} has failed, so the job cannot go on: {error}");
                self.failure.get_or_insert(Fault::new(ErrorKind::PeerFailed, text));
            }
        }
    }

    fn complete(&mut self, Completion { request, token, result, buffer, .. }: Completion) {
        let Some(transfer) = self.transfers.get_mut(&token) else {
            self.bytes_in_copies -= if token == DONE { buffer.len() } else { 0 };
            return;
        };
        let is_section = transfer.unfinished[0] == Some(request);
        transfer.unfinished[usize::from(!is_section)] = None;
        // A message that was cut short is used up, and so must its objects be.
        let status = result.as_ref().map_or_else(selvedge::Error::status, |status| Some(*status));
        transfer.fault = transfer.fault.take().or(result.err().map(Fault::from));
        match status.filter(|_| transfer.is_receive) {
            Some(status) if is_section => {
                transfer.status = Some(status);
                let serial = Summary::from_bits(status.immediate).serial.into();
                let objects = Selector::tag(serial).channel(OBJECTS_CHANNEL).from(status.peer);
                transfer.unfinished[1] =
                    (serial != 0).then(|| self.worker.receive_vec(objects, token));
            }
            Some(_) => transfer.objects = Some(buffer.into_vec()),
            None => {}
        }
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Whether waiting is over, for better or worse.
    pub fn is_settled(&mut self, condition: Condition) -> bool {
        match condition {
            Condition::Message(selector) => !matches!(self.probe(selector), Ok(None)),
            Condition::Transfer(id) => {
                let Some(transfer) = self.transfers.get(&id) else { return true };
                if self.failure.is_some() {
                    transfer.unfinished.iter().flatten().for_each(|it| self.worker.cancel(*it));
                }
                transfer.is_finished()
            }
        }
    }

    pub fn probe(&mut self, selector: Selector) -> Result<Option<Status>> {
        match self.worker.probe(selector) {
            Ok(Some(status)) => Ok(Some(status)),
            nothing => self.check().and(nothing.map_err(Fault::from)),
        }
    }

    /// Forgets a transfer, if it has finished.
    pub fn take(&mut self, id: u64) -> Result<Option<Transfer>> {
        if !self.is_settled(Condition::Transfer(id)) {
            return Ok(None);
        }
        let mut transfer = self.transfers.remove(&id).unwrap_or_default();
        match transfer.fault.take() {
            Some(fault) => self.check().and(Err(fault)),
            None => Ok(Some(transfer)),
        }
    }

    /// Withdraws a receive that no message has matched, and says whether it was one.
    pub fn cancel(&mut self, id: u64) -> bool {
        let request = self.transfers.get(&id).and_then(|transfer| transfer.unfinished[0]);
        let is_cancelled = request.is_some_and(|request| self.worker.cancel_unmatched(request));
        if is_cancelled {
            self.transfers.remove(&id);
        }
        is_cancelled
    }
}

impl Transfer {
    fn is_finished(&self) -> bool {
        self.unfinished == [None, None]
    }
}
