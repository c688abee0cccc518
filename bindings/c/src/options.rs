//! The options of sends, receives and active messages.

use std::ffi::c_void;
use std::time::Instant;

use selvedge::{Active, Envelope, MAX_CHANNEL, MAX_HEADER, MAX_TRY_SEND, Peer, Selector};

use crate::arguments::{array, time_limit};
use crate::error::{Failed, Result};
use crate::growable::{growable, read};
use crate::handles::{Claims, SELVEDGE_ANY_PEER, selvedge_claim_t};

/// The highest channel that a program may use.
pub const SELVEDGE_MAX_CHANNEL: u32 = 65279;
/// The most bytes that a try-send takes, an active message's header included.
pub const SELVEDGE_MAX_TRY_SEND: usize = 16384;
/// The longest header of an active message.
pub const SELVEDGE_MAX_HEADER: usize = 8192;
const _: () = assert!(SELVEDGE_MAX_CHANNEL == MAX_CHANNEL as u32);
const _: () = assert!(SELVEDGE_MAX_TRY_SEND == MAX_TRY_SEND && SELVEDGE_MAX_HEADER == MAX_HEADER);

/// A flag: `data` is an array of `len` struct iovec, to gather from or scatter into. The array is
/// copied during the call. Only functions that start a request for a message, selvedge_put and
/// selvedge_responder_receive take it.
pub const SELVEDGE_FLAG_LIST: u32 = 1;
/// A flag: the message or access has immediate data. Options need it only for a value of 0.
pub const SELVEDGE_FLAG_IMMEDIATE: u32 = 2;
/// A flag: the send completes only once a receive has taken the message.
pub const SELVEDGE_FLAG_SYNCHRONOUS: u32 = 4;
/// A flag: more is coming, so a try-send or try-put may wait in a batch until the next progress.
pub const SELVEDGE_FLAG_MORE: u32 = 8;
/// A flag: the send completes only once its message no longer depends on this process or on the
/// network. It waits for no receive. On a put or an atomic it says that a flush will follow, which
/// then needs no further progress of the peer.
pub const SELVEDGE_FLAG_ACKNOWLEDGED: u32 = 32;

/// As a receive's `ignore`, matches any tag.
#[allow(dead_code, reason = "it is for the header")]
pub const SELVEDGE_IGNORE_ALL: u64 = u64::MAX;

/// How a tagged message is labelled and sent.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_send_options_t {
    /// The size of this struct.
    size: usize,
    /// Any of SELVEDGE_FLAG_LIST, SELVEDGE_FLAG_IMMEDIATE, SELVEDGE_FLAG_SYNCHRONOUS,
    /// SELVEDGE_FLAG_ACKNOWLEDGED and SELVEDGE_FLAG_MORE.
    flags: u32,
    /// The channel, up to SELVEDGE_MAX_CHANNEL. No receive matches across channels.
    channel: u32,
    /// Unless it is 0, the send gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    timeout_ns: i64,
    /// 64 bits that take no part in matching, and that even a probe can see.
    immediate: u64,
}

/// Which message a receive or a probe wants, beyond its peer and tag.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_receive_options_t {
    /// The size of this struct.
    size: usize,
    /// SELVEDGE_FLAG_LIST, or 0.
    flags: u32,
    /// The channel to look on.
    channel: u32,
    /// Unless it is 0, the receive gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    timeout_ns: i64,
    /// The bits of the tag that are left out of the comparison.
    ignore: u64,
    /// Unless it is 0, the receive takes this claim's message, whatever the peer, tag and channel.
    claim: selvedge_claim_t,
}

/// How an active message is sent.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_active_options_t {
    /// The size of this struct.
    size: usize,
    /// Any of SELVEDGE_FLAG_LIST and SELVEDGE_FLAG_MORE.
    flags: u32,
    /// It must be 0.
    reserved: u32,
    /// Unless it is 0, the send or call gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    timeout_ns: i64,
    /// Bytes that the handler always sees in place. They are copied during the call. Optional.
    header: *const c_void,
    /// Their length, up to SELVEDGE_MAX_HEADER.
    header_len: usize,
}

growable!(selvedge_send_options_t: 4, selvedge_receive_options_t: 5, selvedge_active_options_t: 5);

/// Whether a function takes [`SELVEDGE_FLAG_LIST`].
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Lists {
    Refused = 0,
    Taken = SELVEDGE_FLAG_LIST,
}

impl Lists {
    /// Checks that there are no flags but `others`, and says whether there is a list.
    #[inline(always)]
    pub fn check(self, flags: u32, others: u32) -> Result<bool> {
        match flags & !(others | self as u32) {
            0 => Ok(flags & SELVEDGE_FLAG_LIST != 0),
            unwanted => Err(unwanted_flags(unwanted)),
        }
    }
}

#[cold]
fn unwanted_flags(flags: u32) -> Failed {
    Failed::invalid(match flags {
        SELVEDGE_FLAG_LIST => {
            "this function takes no SELVEDGE_FLAG_LIST; give it one run of bytes".into()
        }
        _ => format!("this function does not take the flags {flags:#x}; leave them out"),
    })
}

#[inline(always)]
pub(crate) fn check_reserved(reserved: u32) -> Result<()> {
    match reserved {
        0 => Ok(()),
        _ => Err(Failed::invalid("the options' `reserved` is set; zero the struct first")),
    }
}

#[inline(always)]
fn channel(channel: u32) -> Result<u16> {
    #[cold]
    fn too_high(channel: u32) -> Failed {
        Failed::invalid(format_args!("there is no channel {channel}; use 0 to {MAX_CHANNEL}"))
    }
    if channel <= SELVEDGE_MAX_CHANNEL { Ok(channel as u16) } else { Err(too_high(channel)) }
}

/// `None` for no limit.
#[inline(never)]
pub(crate) fn deadline(timeout_ns: i64) -> Option<Instant> {
    Instant::now().checked_add(time_limit(timeout_ns)?)
}

#[inline(always)]
pub(crate) fn deadline_if_set(timeout_ns: i64) -> Option<Instant> {
    if timeout_ns != 0 { deadline(timeout_ns) } else { None }
}

/// A send's envelope, and whether its data is a list.
///
/// # Safety
/// As for [`read`].
#[inline(always)]
pub(crate) unsafe fn envelope(
    peer: u64,
    tag: u64,
    options: *const selvedge_send_options_t,
    lists: Lists,
) -> Result<(Envelope, bool)> {
    let mut envelope = Envelope::new(Peer::from_bits(peer), tag);
    if options.is_null() {
        return Ok((envelope, false));
    }
    // SAFETY: the caller keeps `options` null, or readable for the size that it states.
    let options = unsafe { read(options) }?;
    let flags = options.flags;
    let levels = SELVEDGE_FLAG_SYNCHRONOUS | SELVEDGE_FLAG_ACKNOWLEDGED;
    let is_list = lists.check(flags, SELVEDGE_FLAG_IMMEDIATE | levels | SELVEDGE_FLAG_MORE)?;
    envelope = envelope.channel(channel(options.channel)?);
    if let Some(data) = immediate_if_set(flags, options.immediate) {
        envelope = envelope.immediate(data);
    }
    if flags & SELVEDGE_FLAG_SYNCHRONOUS != 0 {
        envelope = envelope.synchronous();
    }
    if flags & SELVEDGE_FLAG_ACKNOWLEDGED != 0 {
        envelope = envelope.acknowledged();
    }
    if flags & SELVEDGE_FLAG_MORE != 0 {
        envelope = envelope.more();
    }
    if let Some(when) = deadline_if_set(options.timeout_ns) {
        envelope = envelope.deadline(when);
    }
    Ok((envelope, is_list))
}

/// Checked options of a receive or a probe, whose claim is not yet used up.
pub(crate) struct Wanted {
    selector: Selector,
    claim: selvedge_claim_t,
    timeout_ns: i64,
    pub is_list: bool,
}

impl Wanted {
    /// # Safety
    /// As for [`read`].
    #[inline(always)]
    pub unsafe fn new(
        peer: u64,
        tag: u64,
        options: *const selvedge_receive_options_t,
        lists: Lists,
    ) -> Result<Self> {
        let mut selector = Selector::tag(tag);
        if peer != SELVEDGE_ANY_PEER {
            selector = selector.from(Peer::from_bits(peer));
        }
        if options.is_null() {
            return Ok(Self { selector, claim: 0, timeout_ns: 0, is_list: false });
        }
        // SAFETY: the caller keeps `options` null, or readable for the size that it states.
        let options = unsafe { read(options) }?;
        Ok(Self {
            selector: selector.channel(channel(options.channel)?).ignore(options.ignore),
            claim: options.claim,
            timeout_ns: options.timeout_ns,
            is_list: lists.check(options.flags, 0)?,
        })
    }

    /// Uses up the claim, so every other argument is checked first.
    #[inline(always)]
    pub fn for_receive(mut self, claims: &Claims) -> Result<Selector> {
        if self.claim != 0 {
            self.selector = Selector::claimed(claims.take(self.claim)?);
        }
        Ok(self.timed())
    }

    pub fn for_probe(self) -> Result<Selector> {
        match self.claim {
            0 => Ok(self.timed()),
            _ => Err(Failed::invalid("a probe takes no claim; give it to a receive")),
        }
    }

    #[inline(always)]
    fn timed(self) -> Selector {
        deadline_if_set(self.timeout_ns).map_or(self.selector, |when| self.selector.deadline(when))
    }
}

/// An active message's envelope, and whether its data is a list.
///
/// # Safety
/// As for [`read`], and the header must stay as it is for `'a`.
#[inline(always)]
pub(crate) unsafe fn active<'a>(
    peer: u64,
    id: u16,
    options: *const selvedge_active_options_t,
    lists: Lists,
) -> Result<(Active<'a>, bool)> {
    let mut active = Active::new(Peer::from_bits(peer), id);
    if options.is_null() {
        return Ok((active, false));
    }
    // SAFETY: the caller keeps `options` null, or readable for the size that it states.
    let options = unsafe { read(options) }?;
    let is_list = lists.check(options.flags, SELVEDGE_FLAG_MORE)?;
    check_reserved(options.reserved)?;
    let header = array(options.header.cast(), options.header_len, "header")?;
    // SAFETY: the caller keeps the header's bytes readable and unchanged for `'a`.
    active = active.header(unsafe { header.as_ref() });
    if options.flags & SELVEDGE_FLAG_MORE != 0 {
        active = active.more();
    }
    if let Some(when) = deadline_if_set(options.timeout_ns) {
        active = active.deadline(when);
    }
    Ok((active, is_list))
}

/// Data of 0 counts only with its flag.
#[inline(always)]
pub(crate) fn immediate_if_set(flags: u32, data: u64) -> Option<u64> {
    (flags & SELVEDGE_FLAG_IMMEDIATE != 0 || data != 0).then_some(data)
}
