//! Which objects are in use by others, and so cannot be closed yet.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::abi::Fid;
use crate::boundary::{Result, ensure};
use crate::lock::hold;

#[derive(Default)]
struct Ties {
    users: usize,
    /// What it was opened from, and what is bound to it.
    used: Vec<usize>,
}

/// By each object's address.
static ALL: Mutex<BTreeMap<usize, Ties>> = Mutex::new(BTreeMap::new());

pub fn tie(user: *const Fid, used: *const Fid) {
    let mut all = hold(&ALL);
    all.entry(user.addr()).or_default().used.push(used.addr());
    all.entry(used.addr()).or_default().users += 1;
}

/// Forgets an object, unless another uses it.
pub fn untie(object: *const Fid) -> Result {
    let mut all = hold(&ALL);
    ensure(all.get(&object.addr()).is_none_or(|it| it.users == 0), libc::EBUSY)?;
    for used in all.remove(&object.addr()).unwrap_or_default().used {
        all.entry(used).and_modify(|it| it.users -= 1);
    }
    Ok(())
}
