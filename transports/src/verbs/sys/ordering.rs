//! Whether an adapter takes registrations with strict PCIe ordering. Some mlx5 firmware does not.

use std::io;
use std::sync::OnceLock;

/// The first registration that succeeds decides for all, since peers are told once.
#[derive(Default)]
pub(crate) struct WriteOrdering {
    is_relaxed: OnceLock<bool>,
}

impl WriteOrdering {
    pub fn is_relaxed(&self) -> bool {
        self.is_relaxed.get() == Some(&true)
    }

    /// Makes a registration that is strict if it can be. `register` is told whether to relax it.
    pub fn register<T>(&self, register: impl Fn(bool) -> io::Result<T>) -> io::Result<T> {
        if let Some(&is_relaxed) = self.is_relaxed.get() {
            return register(is_relaxed);
        }
        let (made, is_relaxed) = match register(false) {
            // The locked-memory limit says nothing about the firmware.
            Err(cause) if cause.raw_os_error() != Some(libc::ENOMEM) => (register(true)?, true),
            strict => (strict?, false),
        };
        // Another thread may have decided meanwhile.
        let decided = *self.is_relaxed.get_or_init(|| is_relaxed);
        if decided == is_relaxed { Ok(made) } else { register(decided) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Firmware that refuses strict registrations with `error`. A registration is its own ordering.
    fn refusing_strict(error: i32) -> impl Fn(bool) -> io::Result<bool> {
        move |is_relaxed| is_relaxed.then_some(true).ok_or(io::Error::from_raw_os_error(error))
    }

    #[test]
    fn firmware_that_refuses_strict_registrations_gets_relaxed_ones() {
        for error in [libc::EINVAL, libc::EOPNOTSUPP, libc::EREMOTEIO] {
            let ordering = WriteOrdering::default();
            assert!(ordering.register(refusing_strict(error)).unwrap());
            assert!(ordering.is_relaxed() && ordering.register(Ok).unwrap());
        }
    }

    #[test]
    fn an_adapter_that_peers_take_for_strict_never_gets_a_relaxed_registration() {
        let ordering = WriteOrdering::default();
        assert!(ordering.register(refusing_strict(libc::ENOMEM)).is_err());
        assert!(!ordering.register(Ok).unwrap());
        assert!(ordering.register(refusing_strict(libc::EINVAL)).is_err());
        assert!(!ordering.is_relaxed());
    }
}
