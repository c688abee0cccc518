//! A reliably connected queue pair.
//!
//! An adapter that reports atomics is trusted to return old values in the host's byte order.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibv::{ibv_qp_attr_mask as mask, ibv_qp_state as state, ibv_send_flags, ibv_wr_opcode};
use selvedge_core::remote::{Chain, RemotePlace, Update, Way};

use super::queues::Handles;
use super::{blank, checked, ibv, made};
use crate::fork::hold_off;
use crate::verbs::queues::{Action, CHAIN, LIST_CHAIN, Work};
use crate::verbs::sys::{Atomics, Route};

/// No call tells what an adapter allows, so these are tried in turn. Each fills whole 64-byte
/// blocks of a ConnectX send queue.
const INLINE_CHOICES: [u32; 4] = [156, 92, 28, 0];
/// A receiver that has no buffer is asked again after 0.64 ms, for ever: it is only busy.
const NOT_READY_DELAY: u8 = 12;
const FOR_EVER: u8 = 7;
const HOP_LIMIT: u8 = 64;

pub(crate) struct QueuePair {
    pair: NonNull<ibv::ibv_qp>,
    pub number: u32,
    /// The longest send that it copies at once.
    pub inline: usize,
    _handles: Arc<Handles>,
}

// SAFETY: libibverbs lets any thread use or destroy a queue pair.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub(super) fn new(
        handles: Arc<Handles>,
        depth: u32,
        port: u8,
        pkey_index: u16,
        tag: u64,
    ) -> io::Result<Self> {
        let create = |max_inline_data| {
            let mut wishes = ibv::ibv_qp_init_attr {
                qp_context: ptr::without_provenance_mut(tag as usize),
                send_cq: handles.completions,
                recv_cq: handles.completions,
                srq: handles.receives,
                cap: ibv::ibv_qp_cap {
                    max_send_wr: depth,
                    max_recv_wr: 0,
                    max_send_sge: 1,
                    max_recv_sge: 0,
                    max_inline_data,
                },
                qp_type: ibv::ibv_qp_type::IBV_QPT_RC,
                sq_sig_all: 0,
            };
            let domain = handles.device.domain;
            // SAFETY: the domain and the queues are alive, and the pair will keep them so.
            let pair = hold_off(|| made(unsafe { ibv::ibv_create_qp(domain, &mut wishes) }))?;
            io::Result::Ok((pair, wishes.cap.max_inline_data as usize))
        };
        let [first, rest @ ..] = INLINE_CHOICES;
        let (pair, inline) =
            rest.into_iter().fold(create(first), |made, next| made.or_else(|_| create(next)))?;
        // SAFETY: it was just made.
        let number = unsafe { pair.as_ref() }.qp_num;
        let has_atomics = handles.device.atomics != Atomics::Absent;
        let mut pair = Self { pair, number, inline, _handles: handles };
        let fields = mask::IBV_QP_PKEY_INDEX | mask::IBV_QP_PORT | mask::IBV_QP_ACCESS_FLAGS;
        pair.modify(state::IBV_QPS_INIT, fields, |attr| {
            use ibv::ibv_access_flags as access;
            let mut remote = access::IBV_ACCESS_REMOTE_READ | access::IBV_ACCESS_REMOTE_WRITE;
            if has_atomics {
                remote |= access::IBV_ACCESS_REMOTE_ATOMIC;
            }
            (attr.pkey_index, attr.port_num, attr.qp_access_flags) = (pkey_index, port, remote.0);
        })?;
        Ok(pair)
    }

    fn modify(
        &mut self,
        qp_state: state::Type,
        fields: mask,
        fill: impl FnOnce(&mut ibv::ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: it is a struct of integers.
        let mut attr = ibv::ibv_qp_attr { qp_state, ..unsafe { blank() } };
        fill(&mut attr);
        let fields = (fields | mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the pair is alive.
        checked(unsafe { ibv::ibv_modify_qp(self.pair.as_ptr(), &mut attr, fields) })
    }

    /// On RoCE the kernel looks up the next hop meanwhile, which can take a second.
    pub fn connect(&mut self, route: &Route) -> io::Result<()> {
        let fields = mask::IBV_QP_AV
            | mask::IBV_QP_PATH_MTU
            | mask::IBV_QP_DEST_QPN
            | mask::IBV_QP_RQ_PSN
            | mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | mask::IBV_QP_MIN_RNR_TIMER;
        self.modify(state::IBV_QPS_RTR, fields, |attr| {
            attr.path_mtu = (route.mtu / 128).ilog2();
            (attr.dest_qp_num, attr.rq_psn) = (route.pair_number, route.sequences[1]);
            (attr.max_dest_rd_atomic, attr.min_rnr_timer) = (route.reads[1], NOT_READY_DELAY);
            let path = &mut attr.ah_attr;
            (path.dlid, path.sl, path.port_num) = (route.lid, route.service_level, route.port);
            if let Some((index, gid)) = route.global {
                (path.is_global, path.grh.sgid_index, path.grh.dgid.raw) = (1, index, gid.octets());
                (path.grh.hop_limit, path.grh.traffic_class) = (HOP_LIMIT, route.traffic_class);
            }
        })?;
        let fields = mask::IBV_QP_SQ_PSN
            | mask::IBV_QP_TIMEOUT
            | mask::IBV_QP_RETRY_CNT
            | mask::IBV_QP_RNR_RETRY
            | mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(state::IBV_QPS_RTS, fields, |attr| {
            (attr.sq_psn, attr.max_rd_atomic) = (route.sequences[0], route.reads[0]);
            (attr.timeout, attr.retry_cnt, attr.rnr_retry) =
                (route.timeout, route.retries, FOR_EVER);
        })
    }

    pub fn break_off(&mut self) {
        // It fails only if the device has, which has the same effect.
        _ = self.modify(state::IBV_QPS_ERR, mask::IBV_QP_STATE, |_| {});
    }

    /// # Safety
    /// As for [`Adapter::post`](crate::verbs::queues::Adapter::post).
    #[inline(always)]
    pub unsafe fn post(&mut self, work: &[Work]) -> Result<(), i32> {
        let mut chain = [const { MaybeUninit::<Request>::uninit() }; CHAIN];
        let mut first = ptr::null_mut();
        for (place, work) in chain[..work.len()].iter_mut().zip(work).rev() {
            first = Request::write(place, work, first);
        }
        let mut refused = MaybeUninit::uninit();
        // SAFETY: the chain is whole, and the caller vouches for its memory.
        match unsafe { ibv::ibv_post_send(self.pair.as_ptr(), first, refused.as_mut_ptr()) } {
            0 => Ok(()),
            cause => Err(cause),
        }
    }

    /// # Safety
    /// As for [`Adapter::post_chain`](crate::verbs::queues::Adapter::post_chain).
    pub unsafe fn post_chain(
        &mut self,
        room: &mut ChainRoom,
        first: u64,
        chain: &Chain,
    ) -> Result<(), i32> {
        let requests = room.requests();
        // The chain ends where the room does, at the one request that is signalled.
        let start = requests
            .wrapping_add(LIST_CHAIN.checked_sub(chain.segments.len()).ok_or(libc::EINVAL)?);
        let opcode = match chain.way {
            Way::Put => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            Way::Get => ibv_wr_opcode::IBV_WR_RDMA_READ,
        };
        for (at, segment) in chain.segments.iter().enumerate() {
            let (addr, length) =
                (segment.local.as_ptr().expose_provenance() as u64, segment.local.len() as u32);
            let remote_addr = chain.region.address.wrapping_add(segment.offset);
            // SAFETY: the room has this request, and nothing else refers to it during the loop.
            unsafe {
                let request = start.add(at);
                (*request).local = ibv::ibv_sge { addr, length, lkey: chain.key };
                (*request).head.wr_id =
                    first >> 32 << 32 | u64::from((first as u32).wrapping_add(at as u32));
                (*request).head.opcode = opcode;
                (*request).head.wr.rdma = ibv::rdma_t { remote_addr, rkey: chain.region.key };
            }
        }
        let mut refused = MaybeUninit::uninit();
        // SAFETY: the chain is whole, and the caller vouches for its memory.
        match unsafe {
            ibv::ibv_post_send(self.pair.as_ptr(), &raw mut (*start).head, refused.as_mut_ptr())
        } {
            0 => Ok(()),
            cause => Err(cause),
        }
    }
}

/// Requests that are linked already, so that a list's segments fill in only what differs.
#[derive(Default)]
pub(crate) struct ChainRoom(Vec<Request>);

// SAFETY: the requests point only to each other.
unsafe impl Send for ChainRoom {}

impl ChainRoom {
    fn requests(&mut self) -> *mut Request {
        if self.0.is_empty() {
            // SAFETY: it is a struct of integers and pointers.
            self.0.resize_with(LIST_CHAIN, || unsafe { blank() });
            let all = self.0.as_mut_ptr();
            // SAFETY: each index is within the vector, which never grows again.
            unsafe {
                for at in 0..LIST_CHAIN {
                    let request = all.add(at);
                    ((*request).head.sg_list, (*request).head.num_sge) =
                        (&raw mut (*request).local, 1);
                    match at + 1 {
                        LIST_CHAIN => {
                            (*request).head.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0
                        }
                        next => (*request).head.next = &raw mut (*all.add(next)).head,
                    }
                }
            }
        }
        self.0.as_mut_ptr()
    }
}

struct Request {
    head: ibv::ibv_send_wr,
    local: ibv::ibv_sge,
}

impl Request {
    #[inline(always)]
    fn write(
        place: &mut MaybeUninit<Self>,
        work: &Work,
        next: *mut ibv::ibv_send_wr,
    ) -> *mut ibv::ibv_send_wr {
        let flag = |flag: ibv_send_flags, is_set: bool| if is_set { flag.0 } else { 0 };
        let (addr, length) = (work.local.as_ptr().expose_provenance() as u64, work.local.len());
        let local = ibv::ibv_sge { addr, length: length as u32, lkey: work.key.unwrap_or(0) };
        // SAFETY: it is a struct of integers and pointers.
        let Self { head, local } = place.write(Self { head: unsafe { blank() }, local });
        // Some adapters take a length of zero to mean 2 GiB.
        (head.wr_id, head.next, head.sg_list, head.num_sge) =
            (work.id, next, local, (length > 0).into());
        head.send_flags = flag(ibv_send_flags::IBV_SEND_SIGNALED, work.signalled)
            | flag(ibv_send_flags::IBV_SEND_INLINE, work.key.is_none() && length > 0);
        let mut aim = |place: RemotePlace| {
            head.wr.rdma = ibv::rdma_t { remote_addr: place.address, rkey: place.key };
        };
        head.opcode = match work.action {
            Action::Send { immediate } => {
                head.imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
                ibv_wr_opcode::IBV_WR_SEND_WITH_IMM
            }
            Action::Read(from) => {
                aim(from);
                ibv_wr_opcode::IBV_WR_RDMA_READ
            }
            Action::Write(to) => {
                aim(to);
                ibv_wr_opcode::IBV_WR_RDMA_WRITE
            }
            Action::Update(RemotePlace { address: remote_addr, key: rkey, .. }, update) => {
                let (opcode, compare_add, swap) = match update {
                    Update::Add(amount) => (ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, amount, 0),
                    Update::CompareSwap { expected, new } => {
                        (ibv_wr_opcode::IBV_WR_ATOMIC_CMP_AND_SWP, expected, new)
                    }
                };
                head.wr.atomic = ibv::atomic_t { remote_addr, compare_add, swap, rkey };
                opcode
            }
        };
        head
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the pair is ours, and its events were acknowledged as they were read.
        hold_off(|| unsafe { ibv::ibv_destroy_qp(self.pair.as_ptr()) });
    }
}
