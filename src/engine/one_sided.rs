//! A worker's one-sided calls, from any thread.

use super::mailbox::Start;
use super::{Handle, Operation};
use crate::{Access, AccessList, Atomic, Buffer, Error, Peer, Region, RemoteKey};

impl Handle {
    /// See [`Worker::attach`](crate::Worker::attach).
    pub fn attach(&self, peer: Peer, key: RemoteKey) -> Operation {
        self.start_with(move |worker, token| worker.attach(peer, key, token))
    }

    /// See [`Worker::put`](crate::Worker::put).
    pub fn put(&self, access: Access, buffer: impl Into<Buffer>) -> Operation {
        self.start(Start::Put(access, buffer.into()))
    }

    /// See [`Worker::get`](crate::Worker::get). If it is dropped, it is cancelled.
    pub fn get(&self, access: Access, buffer: impl Into<Buffer>) -> Operation {
        self.start(Start::Get(access, buffer.into()))
    }

    /// See [`Worker::put_list`](crate::Worker::put_list).
    pub fn put_list(
        &self,
        access: Access,
        buffer: impl Into<Buffer>,
        list: impl Into<AccessList>,
    ) -> Operation {
        self.start(Start::PutList(Box::new((access, list.into())), buffer.into()))
    }

    /// See [`Worker::get_list`](crate::Worker::get_list). If it is dropped, it is cancelled.
    pub fn get_list(
        &self,
        access: Access,
        buffer: impl Into<Buffer>,
        list: impl Into<AccessList>,
    ) -> Operation {
        self.start(Start::GetList(Box::new((access, list.into())), buffer.into()))
    }

    /// See [`Worker::atomic`](crate::Worker::atomic).
    pub fn atomic(&self, access: Access, atomic: Atomic) -> Operation {
        self.start(Start::Atomic(access, atomic))
    }

    /// See [`Worker::fetch`](crate::Worker::fetch).
    pub fn fetch(&self, access: Access, atomic: Atomic) -> Operation {
        self.start(Start::Fetch(access, atomic))
    }

    /// See [`Worker::fence`](crate::Worker::fence). It holds whether or not it is waited for.
    pub fn fence(&self, peer: Option<Peer>) -> Operation<Result<(), Error>> {
        self.tell(move |worker| worker.fence(peer))
    }

    /// See [`Worker::flush_memory`](crate::Worker::flush_memory).
    pub fn flush_memory(&self, peer: Option<Peer>) -> Operation {
        self.start_with(move |worker, token| worker.flush_memory(peer, token))
    }

    /// See [`Worker::watch`](crate::Worker::watch). If it is dropped, it is cancelled.
    pub fn watch(&self, region: &Region, offset: u64, at_least: u64) -> Operation {
        self.start(Start::Watch(region.0.clone(), (offset, at_least)))
    }

    /// See [`Worker::revoke`](crate::Worker::revoke).
    pub fn revoke(&self, region: &Region) -> Operation {
        let memory = region.0.clone();
        self.start_with(move |worker, token| worker.revoke_memory(&memory, None, token))
    }

    /// See [`Worker::revoke_peer`](crate::Worker::revoke_peer).
    pub fn revoke_peer(&self, region: &Region, peer: Peer) -> Operation {
        let memory = region.0.clone();
        self.start_with(move |worker, token| worker.revoke_memory(&memory, Some(peer), token))
    }

    /// See [`Worker::readmit`](crate::Worker::readmit).
    pub fn readmit(&self, region: &Region, peer: Peer) -> Operation<Result<(), Error>> {
        let memory = region.0.clone();
        self.ask(move |worker| worker.readmit_to(&memory, peer))
    }
}
