//! Accesses that are done at once, with no record, and why one cannot be.

use super::Initiator;
use crate::link::Link;
use crate::memory::Span;
use crate::port::Port;
use crate::remote::Way;
use crate::rma::mapped::Hot;
use crate::rma::reports::report;
use crate::rma::{RmaOp, Route, Verb, adapter, relay};
use crate::segments::{Batch, Segment};
use crate::{Error, MAX_TRY_SEND, Peer};

/// Why a try could not be done at once.
pub(crate) enum Obstacle {
    Denied(Error),
    UnknownKey,
    /// The region has yet to be attached, and nothing is about to do that.
    Unattached,
    /// It is a put that the adapter takes in several requests, so it has to be copied and queued.
    NeedsCopy,
    /// The backlog is not empty, or the link or the adapter is full. For the adapter,
    /// [`Initiator::has_room_again`] says when that has passed.
    NoRoom,
}

impl Initiator {
    /// Whether nothing in the backlog has to go before a new access.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.queued == self.passable
    }

    /// Does the whole operation if it is in the mapped region that was used last. It gives an
    /// atomic's old value.
    ///
    /// # Safety
    /// `local` must be valid for writing for a get. For a put it must be valid for reading, and not
    /// change meanwhile.
    #[inline(always)]
    pub unsafe fn act_on_hot<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        local: Span,
    ) -> Option<u64> {
        // SAFETY: the caller vouches for `local`, and `cool` is called before any attachment goes.
        unsafe { self.hot.act(port, op, local) }
    }

    /// Does the whole operation by any means that needs no wait. It also says whether the access
    /// has yet to take effect.
    ///
    /// # Safety
    /// As for `act_on_hot`.
    #[inline]
    pub unsafe fn act<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        local: Span,
        batch: bool,
    ) -> Option<(u64, bool)> {
        let is_clear = self.is_clear() && !self.hot.was_cut;
        let (attachment, pass) =
            (self.attachments.get(op.key).filter(|_| is_clear)?, self.attachments.pass);
        let extent = attachment.extent;
        let mut is_reported = extent.reports(op);
        if is_reported && !(port.is_clear() && port.has_room()) {
            return None;
        }
        if let (Route::Mapped(mapped), Some(pass), false) =
            (&attachment.route, pass, op.is_on_array())
        {
            self.hot = Hot::new(op.key, extent, mapped, pass);
            // SAFETY: the caller vouches for `local`.
            let old = unsafe { self.act_on_hot(port, &RmaOp { immediate: None, ..*op }, local) };
            if extent.has_reports() {
                self.hot.cool();
            }
            if is_reported && old.is_some() {
                report(port, op, local.len(), batch);
            }
            return Some((old?, is_reported));
        }
        // The report then sends both.
        let (is_last, batch) = (!batch, batch || is_reported);
        let fits = port.is_clear()
            && local.len() <= port.limits().longest_frame()
            && (local.len() <= MAX_TRY_SEND || !port.lends(local.len()));
        if !(fits
            && attachment.extent.allows(op, local.len())
            && pass.is_none_or(|it| it.enter_busy()))
        {
            return None;
        }
        let run = Segment { local, offset: op.offset };
        let relayed = pass.as_ref().zip(attachment.address_for(op));
        // A signal or a report wakes the target anyway.
        let by_kernel = relayed.filter(|(pass, _)| {
            match is_reported || matches!(op.verb, Verb::Put(Some(_))) {
                true => !self.framed.relay.is_target_driven(pass),
                false => self.framed.relay.prefers_kernel(port, pass),
            }
        });
        // SAFETY: the caller vouches for `local`, which has been checked against the region.
        let is_started = unsafe {
            match (op.verb, &attachment.route, by_kernel) {
                (Verb::Get, _, Some((pass, base))) => {
                    relay::read(port, pass, base, Batch::of(&run)).is_ok()
                }
                (Verb::Put(_), Route::Adapter(to), _) => {
                    let is_put = self.outstanding.write_now(port, local.as_slice(), (op, to.start));
                    is_put.then(|| self.framed.signal(port, op, batch)).is_some()
                }
                (Verb::Put(_), _, Some((pass, base))) => {
                    let is_put = relay::write(port, pass, base, Batch::of(&run)).is_ok();
                    is_put.then(|| self.framed.signal(port, op, batch)).is_some()
                }
                (Verb::Put(_), ..) => self.framed.put(port, (op, run), relayed, (true, batch)),
                (Verb::Update(atomic), ..) => match attachment.adapter_update(op) {
                    Some(update) => {
                        is_reported = false;
                        self.outstanding.update(port, update, None).is_some()
                    }
                    None => self.framed.atomic(port, op, atomic, None, batch),
                },
                (Verb::UpdateArray(atomic), ..) => {
                    self.framed.array_atomic(port, (op, atomic), (local.as_slice(), None), batch)
                }
                (Verb::Attach | Verb::Get | Verb::Fetch(_) | Verb::FetchArray(_), ..) => false,
            }
        };
        pass.inspect(|pass| _ = pass.leave());
        if is_started && is_reported {
            report(port, op, local.len(), !is_last);
        }
        is_started.then_some((0, true))
    }

    /// Says why `act` has just declined a try of `len` bytes.
    pub fn obstacle<L: Link>(
        &mut self,
        port: &mut Port<L>,
        peer: Peer,
        op: &RmaOp,
        len: usize,
    ) -> Obstacle {
        let is_clear = self.is_clear();
        // Behind a closed gate, the key may be a later region's.
        if self.attachments.pass.is_some_and(|it| !it.is_open()) {
            return Obstacle::NoRoom;
        }
        let Some(attachment) = self.attachments.get_mut(op.key) else {
            return match self.attachments.unknown.remove(&op.key) {
                true => Obstacle::UnknownKey,
                false if is_clear => Obstacle::Unattached,
                false => Obstacle::NoRoom,
            };
        };
        if !attachment.extent.allows(op, len) {
            return Obstacle::Denied(attachment.extent.denial(peer, op, len));
        }
        let need = match (op.verb, &attachment.route) {
            (Verb::Put(_), Route::Adapter(region)) => {
                if self.queued == 0
                    && port.is_clear()
                    && adapter::room(port, Way::Put, len, false) > 0
                {
                    self.region_of_try = Some(region.start);
                    return Obstacle::NeedsCopy;
                }
                (Way::Put, len.max(1))
            }
            _ if attachment.adapter_update(op).is_some() => (Way::Get, 8),
            (Verb::Put(_), Route::Process { .. }) => {
                // The kernel may be what refused it, and then a frame is the way.
                self.framed.relay.forget_probe();
                return Obstacle::NoRoom;
            }
            _ => return Obstacle::NoRoom,
        };
        self.refused = Some(need);
        Obstacle::NoRoom
    }

    /// Whether the adapter now has room for the try that it had none for. It says so only once.
    pub fn has_room_again<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        let is_clear = self.is_clear() && port.is_clear();
        // A put that takes several requests is queued, and waits for an empty backlog.
        let has_room = |&mut (way, len): &mut _| {
            is_clear
                && adapter::room(port, way, len, false) >= if self.queued == 0 { 1 } else { len }
        };
        self.refused.take_if(has_room).is_some()
    }
}
