//! The pieces of one put or get that has many places.

use std::fmt;

use crate::{Buffer, Envelope, Piece};

/// Up to [`MAX_PIECES`](crate::MAX_PIECES) pieces, for [`put_list`](crate::Worker::put_list) or
/// [`get_list`](crate::Worker::get_list). Make one from a vector of them, or with `collect()`.
///
/// Pieces that follow each other on both sides are merged. Where pieces overlap in what they write,
/// each byte comes from one of them.
///
/// ```
/// use selvedge::{Access, AccessList, Context, Envelope, Piece, Rights, Selector};
///
/// let context = Context::new()?;
/// let region = context.register_region(&mut vec![0; 4096], Rights::ALL)?;
/// let mut worker = context.worker()?;
/// let owner = worker.peer(&worker.address().clone());
///
/// let pieces = [Piece { local: 0, remote: 100, len: 2 }, Piece { local: 2, remote: 7, len: 3 }];
/// let list = AccessList::from_iter(pieces).then_send(Envelope::new(owner, 9), b"landed".to_vec());
/// let put = worker.put_list(Access::new(owner, region.key(), 0), b"hello".to_vec(), list, 0);
/// assert_eq!(worker.wait_for(put).result?.len, 5);
///
/// worker.receive_blocking(Selector::tag(9), &mut [0; 6])?;
/// let mut bytes = [0; 3];
/// region.read(7, &mut bytes)?;
/// assert_eq!(&bytes, b"llo");
/// # Ok::<(), selvedge::Error>(())
/// ```
#[must_use]
pub struct AccessList(pub(crate) selvedge_core::AccessList<Buffer>);

impl AccessList {
    /// A list whose pieces have addresses for their local places. The operation only keeps its buffer.
    ///
    /// # Safety
    /// Each piece's memory must be as [`Buffer::from_raw`] requires, until that buffer is dropped. The
    /// addresses' provenance must have been exposed.
    pub unsafe fn from_raw(pieces: Vec<Piece>) -> Self {
        Self(selvedge_core::AccessList { pieces, is_raw: true, notification: None })
    }

    /// Adds a notification: a message for the same peer, which it gets only once every byte has landed, on
    /// either side. If the list fails there is none. The list completes when that send has.
    pub fn then_send(mut self, envelope: Envelope, payload: impl Into<Buffer>) -> Self {
        self.0.notification = Some((envelope, payload.into()));
        self
    }
}

impl From<Vec<Piece>> for AccessList {
    fn from(pieces: Vec<Piece>) -> Self {
        Self(selvedge_core::AccessList { pieces, is_raw: false, notification: None })
    }
}

impl FromIterator<Piece> for AccessList {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        Vec::from_iter(pieces).into()
    }
}

impl fmt::Debug for AccessList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AccessList({} pieces)", self.0.pieces.len())
    }
}
