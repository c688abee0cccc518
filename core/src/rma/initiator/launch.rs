//! Gives a queued access or fence its turn, on whichever way its region is reached.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::{Initiator, is_unreported};
use crate::direct::Refusal;
use crate::frame::{Header, kind};
use crate::gate::Pass;
use crate::link::Link;
use crate::memory::Memory;
use crate::port::Port;
use crate::request::{Purpose, Record, Requests, RmaKind, RmaState, Slot, State};
use crate::rma::frames::MAX_ASKED;
use crate::rma::mapped::Hot;
use crate::rma::pending::{Pending, finish, retire};
use crate::rma::{Route, Verb, relay, revoked};
use crate::{Error, MAX_TRY_SEND, Outcome, Request};

/// What the kernel copies in one turn, and what it copies while a driven target empties the ring.
const KERNEL_TURN: usize = 1 << 20;
const KERNEL_SHARE: usize = 128 << 10;

/// How an access leaves the backlog.
enum Launched {
    Over(Result<(), Error>),
    Waits(RmaState),
}

impl Initiator {
    /// Starts or goes on with the access that was at the head of the backlog. False if it has to wait.
    pub fn launch<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
    ) -> bool {
        let record = &mut requests[slot];
        let launched = self.start(port, record);
        let access = &mut self.pending[record.side];
        let Some(launched) = launched else {
            if access.is_long && access.serial.is_some() && !is_unreported(record) {
                self.passable += usize::from(!std::mem::replace(&mut access.is_passable, true));
            }
            return false;
        };
        let kind = access.op.kind();
        self.has_copied_try &= !(kind == RmaKind::Put && is_unreported(record));
        self.dequeue(record.side);
        match launched {
            Launched::Over(Ok(())) => finish(port, (&mut self.pending, requests), slot, Ok(())),
            Launched::Over(Err(error)) => self.fail(port, requests, slot, &error),
            Launched::Waits(state) => {
                record.state = State::Rma(kind, state);
                if state == RmaState::Batched {
                    retire(port, &mut self.pending, record.side);
                    port.hold();
                }
            }
        }
        true
    }

    pub(super) fn dequeue(&mut self, side: u32) {
        self.queued -= 1;
        self.passable -= usize::from(std::mem::take(&mut self.pending[side].is_passable));
    }

    /// `None` if it has to wait.
    fn start<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        record: &mut Record<M>,
    ) -> Option<Launched> {
        let access = &mut self.pending[record.side];
        let (op, pass) = (access.op, self.attachments.pass);
        // A try that has succeeded cannot be denied. The answer to a revocation is behind it.
        if is_unreported(record) && op.kind() == RmaKind::Put {
            access.is_reported |= op.immediate.is_some()
                || self.attachments.get(op.key).is_some_and(|it| it.extent.reports(&op));
            return match self.region_of_try.filter(|_| !access.is_in_frames) {
                _ if access.is_all_sent() && access.len > 0 => Some(Launched::Over(Ok(()))),
                Some(region) => self.post(port, record, region),
                None => self.send(port, record, None),
            };
        }
        if access.serial.is_some_and(|serial| !self.attachments.is_current(op.key, serial)) {
            return Some(Launched::Over(Err(revoked(record.peer))));
        }
        let Some(attachment) = self.attachments.get_mut(op.key) else {
            self.attachments.ask(port, op.key, record.request());
            return None;
        };
        if !attachment.extent.allows(&op, access.reach) {
            // Behind a closed gate, the key may be a later region's.
            pass.is_none_or(|it| it.is_open()).then_some(())?;
            return Some(Launched::Over(Err(attachment.extent.denial(
                record.peer,
                &op,
                access.reach,
            ))));
        }
        if let Verb::Attach = op.verb {
            record.len = usize::try_from(attachment.extent.size()).unwrap_or(usize::MAX);
            return Some(Launched::Over(Ok(())));
        }
        if let Some(update) = attachment.adapter_update(&op) {
            let fetches = matches!(op.verb, Verb::Fetch(_));
            self.outstanding.update(port, update, fetches.then_some(access))?;
            return Some(if fetches {
                Launched::Waits(RmaState::Posted)
            } else {
                Launched::Over(Ok(()))
            });
        }
        access.is_reported = attachment.extent.reports(&op);
        if access.is_reported && access.sent.done == 0 && !port.has_room() {
            return None;
        }
        if access.is_all_sent() && access.len > 0 {
            return pass.is_none_or(|it| it.is_open()).then_some(Launched::Over(Ok(())));
        }
        let (serial, side) = (attachment.serial, record.side);
        let launched = match (&attachment.route, pass) {
            (Route::Mapped(mapped), Some(pass)) if !op.is_on_array() => {
                self.hot.cool();
                let mut hot = Hot::new(op.key, attachment.extent, mapped, pass);
                let old = hot.act_on_pending(port, access);
                record.set_immediate(old.filter(|_| matches!(op.verb, Verb::Fetch(_))));
                let cut = || Err(revoked(record.peer).with_outcome(Outcome::Unknown));
                old.map(|_| Ok(())).or_else(|| hot.was_cut.then(cut)).map(Launched::Over)
            }
            (&Route::Adapter(region), _)
                if op.kind() != RmaKind::Atomic && !access.is_in_frames =>
            {
                if access.is_long {
                    attachment.ask_for_rail_keys(port, op.key);
                }
                self.post(port, record, region.start)
            }
            (_, Some(pass)) => {
                let address = attachment.address_for(&op);
                pass.enter_busy().then(|| {
                    let launched = match address {
                        Some(address) => self.share_with_target(port, record, (&pass, address)),
                        None => self.send(port, record, None),
                    };
                    pass.leave();
                    // The owner may drop a list's frames, and then no notification may follow. So it
                    // waits to hear which region is being revoked.
                    let is_over = matches!(launched, Some(Launched::Over(Ok(()))));
                    let access = &self.pending[side];
                    let is_at_risk = is_over && access.is_list && access.len > 0;
                    launched.filter(|_| !is_at_risk || pass.is_still_open())
                })?
            }
            (_, None) => self.send(port, record, None),
        };
        let access = &mut self.pending[side];
        if access.sent.done > 0 {
            access.serial = Some(serial);
        }
        launched
    }

    /// By the adapter.
    fn post<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        record: &Record<M>,
        region: crate::remote::RemotePlace,
    ) -> Option<Launched> {
        let access = &mut self.pending[record.side];
        let attachment = self.attachments.get(access.op.key).filter(|_| access.is_long);
        let rail_keys = attachment.map_or(&[][..], |it| &it.rail_keys);
        let whole = access.whole(&record.memory);
        self.outstanding.post(port, (access, whole), (region, rail_keys)).then_some(())?;
        self.framed.signal(port, &access.op, true);
        access.pinned = None;
        Some(if access.runs > 0 {
            Launched::Waits(RmaState::Posted)
        } else {
            Launched::Over(Ok(()))
        })
    }

    /// In frames.
    fn send<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        record: &Record<M>,
        relayed: Option<(&Pass, u64)>,
    ) -> Option<Launched> {
        let (access, request) = (&mut self.pending[record.side], record.request());
        let is_answered = match access.op.verb {
            Verb::Put(_) => {
                self.framed.put_rest(port, (access, request), relayed).then_some(())?;
                if !access.is_list && port.lends(access.len) {
                    return Some(Launched::Waits(RmaState::Batched));
                }
                access.is_list && access.len > 0 && relayed.is_none()
            }
            Verb::Get => {
                let has_asked_all = self.framed.ask(port, access, request);
                if relayed.is_some() && access.asked() > 0 {
                    self.rescuable +=
                        usize::from(!std::mem::replace(&mut access.can_be_rescued, true));
                }
                let launched = if access.len > 0 {
                    Launched::Waits(RmaState::Asked)
                } else {
                    Launched::Over(Ok(()))
                };
                return has_asked_all.then_some(launched);
            }
            Verb::Fetch(atomic) => {
                let may_ask = self.framed.asked < MAX_ASKED;
                (may_ask && self.framed.atomic(port, &access.op, atomic, Some(request), true))
                    .then_some(true)?
            }
            Verb::Update(atomic) => {
                self.framed.atomic(port, &access.op, atomic, None, true).then_some(false)?
            }
            Verb::UpdateArray(atomic) | Verb::FetchArray(atomic) => {
                let fetch = matches!(access.op.verb, Verb::FetchArray(_)).then_some(request);
                // SAFETY: the access owns the operands, which are in one piece.
                let operands = unsafe { access.segments[0].local.as_slice() };
                let may_go = fetch.is_none() || self.framed.asked < MAX_ASKED;
                (may_go
                    && self.framed.array_atomic(
                        port,
                        (&access.op, atomic),
                        (operands, fetch),
                        true,
                    ))
                .then_some(fetch.is_some())?
            }
            Verb::Attach => false,
        };
        self.framed.asked += if is_answered { access.weight() } else { 0 };
        Some(if is_answered { Launched::Waits(RmaState::Asked) } else { Launched::Over(Ok(())) })
    }

    /// In frames while the target is driven, and otherwise by the kernel. A long put uses both, when the
    /// target is the slower side. So does any access that finds the ring full of frames that nothing watches.
    fn share_with_target<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        record: &Record<M>,
        (pass, address): (&Pass, u64),
    ) -> Option<Launched> {
        let mut most = KERNEL_TURN;
        let access = &self.pending[record.side];
        // Its frames could leave no room for reports, at a target that then stops being driven.
        let spares_ring =
            access.is_reported && access.op.kind() == RmaKind::Put && access.len > MAX_TRY_SEND;
        if access.asked() > 0 || !spares_ring && self.framed.relay.is_target_driven(pass) {
            let launched = self.send(port, record, Some((pass, address)));
            let access = &self.pending[record.side];
            let needs_no_room = access.is_long && access.op.kind() == RmaKind::Put
                || !self.awaits_target() && access.asked() == 0;
            if launched.is_some() || !needs_no_room || port.has_room() {
                return launched;
            }
            most = KERNEL_SHARE;
        }
        let access: &mut Pending = &mut self.pending[record.side];
        let batch = access.sent.batch(&access.segments, most);
        // SAFETY: the access owns its memory, and has been checked against the region.
        let result = unsafe {
            match access.op.verb {
                Verb::Get => relay::read(port, pass, address, batch),
                _ => relay::write(port, pass, address, batch),
            }
        };
        match result {
            Ok(()) => access.advance(batch.len()),
            Err(Refusal::Passing) if !pass.is_open() => return None,
            Err(refusal) => {
                if let (Refusal::Lasting, Some(attachment)) =
                    (refusal, self.attachments.get_mut(access.op.key))
                {
                    attachment.route = Route::Frames;
                    self.framed.forget_table();
                }
                port.note_step();
                return None;
            }
        }
        access.is_all_sent().then(|| {
            self.framed.signal(port, &access.op, true);
            Launched::Over(Ok(()))
        })
    }

    /// Completes the fence that was at the head of the backlog, if all before it has taken effect.
    pub fn launch_fence<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        acknowledged: u64,
    ) -> bool {
        self.framed.ask_for_receipt(port, acknowledged);
        let has_landed = self.framed.has_landed(acknowledged)
            & self.outstanding.settle(port, (&mut self.pending, requests));
        if has_landed {
            fence(SeqCst);
            self.queued -= 1;
            let record = &requests[slot];
            if record.purpose() == Some(Purpose::Detach) {
                // It has to precede any later attach with the same key.
                let detached = Header::new(kind::DETACHED, record.token(), 0);
                if port.has_controls() || !port.put_frame(detached, &[]) {
                    port.control(detached, None);
                }
            }
            // A part of a flush of all may not be what that reports.
            let doubt = match record.purpose() {
                None => self.doubt.take(),
                Some(Purpose::Flush) if record.token() != Request::NONE.0 => self.doubt.clone(),
                Some(_) => None,
            };
            requests.finish(slot, doubt.map_or(Ok(()), Err));
        }
        has_landed
    }
}
