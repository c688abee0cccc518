//! The adapters that the tests use, and whose turn it is to use them.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use selvedge::{Context, Transport};

/// The error is what the tests need.
static DEVICES: LazyLock<Result<[String; 2], String>> = LazyLock::new(find_devices);
static TURNS: RwLock<()> = RwLock::new(());

/// A test's leave to use the adapters.
pub struct Fabric {
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _sole: Option<RwLockWriteGuard<'static, ()>>,
}

pub fn is_lab() -> bool {
    std::env::var_os("RDMA_LAB").is_some()
}

/// The adapter of one end of a link. A host's other adapters may be on other networks, so outside
/// the lab both ends have the same.
pub fn device(end: usize) -> &'static str {
    &DEVICES.as_ref().unwrap()[end % 2]
}

/// `SELVEDGE_DEVICES` for one end. The handshake keeps to loopback.
pub fn devices_setting(end: usize) -> String {
    format!("lo,{}", device(end))
}

fn find_devices() -> Result<[String; 2], String> {
    if is_lab() {
        return Ok(["rxe0", "rxe1"].map(String::from));
    }
    let all = Context::builder().force("transports", "all").build().unwrap().transports();
    let verbs = all.into_iter().find(|one| one.transport == Transport::Verbs).unwrap();
    if let Some(why) = verbs.unusable {
        return Err(format!("an RDMA adapter, or the emulated ones of scripts/test ({why})"));
    }
    let port = verbs.adapters[0].split(' ').next().unwrap();
    Ok([port, port].map(String::from))
}

impl Fabric {
    pub fn share() -> Result<Self, String> {
        DEVICES.as_ref()?;
        let turn = TURNS.read().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { _shared: Some(turn), _sole: None })
    }

    /// For a test that changes or watches the whole network.
    pub fn take_lab() -> Result<Self, String> {
        if !is_lab() {
            return Err("the network of scripts/rdma-lab, where scripts/test runs it".into());
        }
        let turn = TURNS.write().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { _shared: None, _sole: Some(turn) })
    }
}
