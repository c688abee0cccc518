//! Signals, read from a descriptor.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use libc::sigset_t;
use rustix::process::{Pid, Signal, kill_process};

/// These end the job.
pub const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
/// These mean whatever the program takes them to.
const PASSING: [Signal; 3] = [Signal::USR1, Signal::USR2, Signal::ALARM];

pub struct Signals {
    /// After a fork, each process reads its own signals from it.
    file: OwnedFd,
    pub inherited_mask: Mask,
}

#[derive(Clone, Copy)]
pub struct Mask(sigset_t);

impl Mask {
    /// It is safe between fork and exec.
    pub fn restore(&self) {
        // SAFETY: the set is valid.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}

pub struct Caught {
    pub signal: Signal,
    pub sender: Option<Pid>,
    /// It came from the terminal, which gave it to the ranks too.
    pub has_reached_ranks: bool,
}

impl Caught {
    /// A queued signal tells the keeper that the ranks have it already.
    pub fn relay_to(&self, keeper: Pid) {
        if self.has_reached_ranks {
            let nothing = libc::sigval { sival_ptr: null_mut() };
            // SAFETY: it takes only values.
            unsafe { libc::sigqueue(keeper.as_raw_pid(), self.signal.as_raw(), nothing) };
        } else {
            _ = kill_process(keeper, self.signal);
        }
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: an action is plain bits, and this only reads the present one.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal.as_raw(), null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    /// Those that are ignored, as under `nohup`, stay so.
    pub fn take_over() -> io::Result<Self> {
        let heeded = ENDING.into_iter().chain(PASSING).filter(|&signal| !is_ignored(signal));
        // SAFETY: an empty set is all zeros, and the new descriptor has no other owner.
        unsafe {
            let (mut set, mut inherited) = (zeroed(), zeroed());
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            for signal in heeded.chain([Signal::CHILD]) {
                libc::sigaddset(&mut set, signal.as_raw());
            }
            let file = libc::signalfd(-1, &set, libc::SFD_CLOEXEC);
            if file < 0 {
                return Err(io::Error::last_os_error());
            }
            // The keeper writes to the terminal from outside its foreground group.
            libc::sigaddset(&mut set, libc::SIGTTOU);
            libc::sigprocmask(libc::SIG_BLOCK, &set, &mut inherited);
            Ok(Self { file: OwnedFd::from_raw_fd(file), inherited_mask: Mask(inherited) })
        }
    }

    /// Waits for one.
    pub fn next(&self) -> io::Result<Caught> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::retry_on_intr(|| rustix::io::read(&self.file, &mut bytes))?;
        // SAFETY: it is made of integers.
        let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
        let signal = Signal::from_named_raw(info.ssi_signo as i32).expect("only those are watched");
        let sender = Pid::from_raw(info.ssi_pid as i32);
        let is_typed =
            info.ssi_code == libc::SI_KERNEL && [Signal::INT, Signal::QUIT].contains(&signal);
        let is_relayed = info.ssi_code == libc::SI_QUEUE && sender == rustix::process::getppid();
        Ok(Caught { signal, sender, has_reached_ranks: is_typed || is_relayed })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
