//! A completion queue with its channel, and a shared receive queue.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use super::context::Channel;
use super::{Device, QueuePair, blank, checked, ibv, made, never_block};
use crate::fork::{Parental, hold_off};
use crate::verbs::queues::{Buffers, Done, POLL_BATCH, Plan, RECEIVE};

/// The pointers are null only while `Queues::new` runs. Each pair keeps this alive.
pub(super) struct Handles {
    pub completions: *mut ibv::ibv_cq,
    pub receives: *mut ibv::ibv_srq,
    channel: Parental<Channel>,
    pub device: Arc<Device>,
}

// SAFETY: libibverbs lets any thread use or destroy its objects, and these fields never change.
unsafe impl Send for Handles {}
// SAFETY: likewise.
unsafe impl Sync for Handles {}

impl Drop for Handles {
    fn drop(&mut self) {
        // SAFETY: no pair is left, and every event was acknowledged as it was read.
        hold_off(|| unsafe {
            if !self.receives.is_null() {
                ibv::ibv_destroy_srq(self.receives);
            }
            if !self.completions.is_null() {
                ibv::ibv_destroy_cq(self.completions);
            }
        });
    }
}

/// Each buffer's request is made once, and only linked into a chain when it is posted.
struct Receive {
    request: ibv::ibv_recv_wr,
    room: ibv::ibv_sge,
}

pub(crate) struct Queues {
    /// The handle again, one load nearer.
    completions: *mut ibv::ibv_cq,
    polled: [MaybeUninit<ibv::ibv_wc>; POLL_BATCH],
    receives: Box<[Receive]>,
    handles: Arc<Handles>,
}

// SAFETY: its pointers are to libibverbs' objects, which belong to no thread, and into its own box.
unsafe impl Send for Queues {}

impl Queues {
    /// `tag` comes back in the queues' events.
    pub fn new(device: &Arc<Device>, plan: &Plan, buffers: Buffers, tag: u64) -> io::Result<Self> {
        let (context, tag) = (device.context.as_ptr(), ptr::without_provenance_mut(tag as usize));
        // SAFETY: the handles drop their queues, then the channel, and then the device.
        let channel = Parental::open(|| unsafe { Channel::open(&device.context) })?;
        let (completions, receives) = (ptr::null_mut(), ptr::null_mut());
        let mut handles = Handles { completions, receives, channel, device: device.clone() };
        // SAFETY: the context is open. Workers spread their interrupts by the CPU that they are on.
        let completions = hold_off(|| unsafe {
            let vector = libc::sched_getcpu().max(0) % (*context).num_comp_vectors.max(1);
            let (entries, channel) = (plan.completions() as i32, handles.channel.as_ptr());
            made(ibv::ibv_create_cq(context, entries, tag, channel, vector))
        });
        handles.completions = completions?.as_ptr();
        let attr = ibv::ibv_srq_attr { max_wr: plan.receives, max_sge: 1, srq_limit: 0 };
        let mut wishes = ibv::ibv_srq_init_attr { srq_context: tag, attr };
        // SAFETY: the domain is alive.
        let receives =
            hold_off(|| made(unsafe { ibv::ibv_create_srq(device.domain, &mut wishes) }));
        handles.receives = receives?.as_ptr();

        let receive = |number: u32| {
            let start = buffers.span.part(number as usize * plan.buffer, 0).as_ptr();
            let (addr, length) = (start.expose_provenance() as u64, plan.buffer as u32);
            // SAFETY: it is a struct of integers and pointers.
            let unlinked = unsafe { blank() };
            Receive {
                request: ibv::ibv_recv_wr {
                    wr_id: RECEIVE | u64::from(number),
                    num_sge: 1,
                    ..unlinked
                },
                room: ibv::ibv_sge { addr, length, lkey: buffers.key },
            }
        };
        let queues = Self {
            completions: handles.completions,
            polled: [const { MaybeUninit::zeroed() }; POLL_BATCH],
            receives: (0..plan.receives).map(receive).collect(),
            handles: Arc::new(handles),
        };
        never_block(queues.as_fd())?;
        Ok(queues)
    }

    /// Makes a pair that is ready to be connected. `tag` comes back in its events.
    pub fn new_pair(
        &self,
        depth: u32,
        port: u8,
        pkey_index: u16,
        tag: u64,
    ) -> io::Result<QueuePair> {
        QueuePair::new(self.handles.clone(), depth, port, pkey_index, tag)
    }

    /// Says how many the adapter took.
    ///
    /// # Safety
    /// The buffers must be the adapter's alone until their completions are polled.
    pub unsafe fn post_receives(&mut self, numbers: &[u32]) -> usize {
        // The provider's barrier orders only stores, and frames were read where they landed.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a barrier changes no memory or register.
        unsafe {
            std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
        }
        let (all, count) = (self.receives.as_mut_ptr(), self.receives.len());
        let (mut first, mut refused) = (ptr::null_mut(), ptr::null_mut());
        for &number in numbers.iter().rev() {
            assert!((number as usize) < count);
            // SAFETY: the index was just checked.
            unsafe {
                let receive = all.add(number as usize);
                (*receive).request.sg_list = &raw mut (*receive).room;
                (*receive).request.next = first;
                first = &raw mut (*receive).request;
            }
        }
        // SAFETY: the chain is whole, and the caller vouches for its buffers. After a failure,
        // `refused` is null or in the chain.
        unsafe {
            if ibv::ibv_post_srq_recv(self.handles.receives, first, &mut refused) == 0 {
                return numbers.len();
            }
            let refused = refused.as_ref().map(|request| request.wr_id as u32);
            numbers.iter().position(|&number| Some(number) == refused).unwrap_or(0)
        }
    }

    /// A queue that has failed gives nothing here, and says so by an event.
    #[inline(always)]
    pub fn poll(&mut self) -> usize {
        let room = self.polled.as_mut_ptr().cast();
        // SAFETY: the queue is alive, and there is room for that many.
        let count = unsafe { ibv::ibv_poll_cq(self.completions, POLL_BATCH as i32, room) };
        usize::try_from(count).unwrap_or(0)
    }

    #[inline(always)]
    pub fn done(&self, index: usize) -> Done {
        // SAFETY: the array started as zeros, and every field is an integer.
        let (done, immediate) = unsafe {
            let done = self.polled[index].assume_init_ref();
            (done, u32::from_be(done.imm_data_invalidated_rkey_union.imm_data))
        };
        // A write with immediate data also takes a receive, but leaves its buffer as it was.
        let len = if done.opcode == ibv::ibv_wc_opcode::IBV_WC_RECV { done.byte_len } else { 0 };
        let (id, status, pair_number) = (done.wr_id, done.status, done.qp_num);
        Done { id, status, pair_number, len, immediate }
    }

    /// Has the next completion make the descriptor readable, once.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is alive.
        checked(unsafe { ibv::ibv_req_notify_cq(self.completions, 0) })
    }

    /// Reads what made the descriptor readable.
    pub fn take_notices(&self) {
        let (mut queue, mut tag) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel does not block, and an event's queue is ours.
        unsafe {
            if ibv::ibv_get_cq_event(self.handles.channel.as_ptr(), &mut queue, &mut tag) == 0 {
                ibv::ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl AsFd for Queues {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handles.channel.as_fd()
    }
}
