//! Runs real code on real shared memory under loom, and shows that each model can fail.
//!
//! A model sets things up as any test would, and then calls [`race`]. From there on loom has every
//! atomic access. It tries each interleaving of up to three preemptions, and each stale value that
//! the orderings allow, so what passes does not rely on x86's stronger order. It lets no store pass
//! an earlier load, and no read-modify-write pass another.

use std::cell::{Cell, RefCell};
use std::panic::{self, Location};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, PoisonError};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread::{self, JoinHandle, ThreadId};

const PLACES: usize = 24;
/// `LOOM_MAX_PREEMPTIONS` allows more.
const PREEMPTIONS: usize = 3;
/// Loom's own stacks are too small for a link, or for a panic's backtrace.
const STACK_WORDS: usize = 1 << 15;

thread_local! {
    // All of loom's threads run on the test's.
    static RACE: RefCell<Option<Rc<Race>>> = const { RefCell::new(None) };
    static EXECUTIONS: Cell<u64> = const { Cell::new(0) };
    static WEAKENED: Cell<Option<(&'static str, u32)>> = const { Cell::new(None) };
}

/// What loom knows of an atomic, or of the plain bytes that start there.
#[derive(Default)]
pub(super) struct Place {
    pub word: AtomicU64,
    bytes: UnsafeCell<()>,
}

/// Loom's objects have to be made before its threads start, so places are dealt out on first use.
#[derive(Default)]
pub(super) struct Race {
    places: [Place; PLACES],
    addresses: RefCell<Vec<*mut u8>>,
    pub interrupts: [AtomicU64; 2],
    threads: RefCell<Vec<ThreadId>>,
    unreached: Cell<Option<ThreadId>>,
}

impl Race {
    pub fn current() -> Option<Rc<Self>> {
        RACE.with_borrow(Clone::clone)
    }

    /// Each side has its own mapping, so a byte is recognized by changing it for a moment.
    ///
    /// # Safety
    /// The byte must be valid for writing until the race's last access.
    pub unsafe fn place(&self, address: *mut u8) -> &Place {
        // SAFETY: this byte and each earlier one stay writable until the race's last access.
        let byte = |address| unsafe { AtomicU8::from_ptr(address) };
        let is_same = |&known: &*mut u8| {
            let before = byte(known).load(Relaxed);
            byte(address).fetch_xor(0x80, Relaxed);
            let has_changed = byte(known).load(Relaxed) != before;
            byte(address).fetch_xor(0x80, Relaxed);
            has_changed
        };
        let mut addresses = self.addresses.borrow_mut();
        &self.places[find_or_add(&mut addresses, address, is_same)]
    }

    pub fn own_interrupt(&self) -> Option<&AtomicU64> {
        let id = thread::current().id();
        let index = find_or_add(&mut self.threads.borrow_mut(), id, |&known| known == id);
        (self.unreached.get() != Some(id)).then(|| &self.interrupts[index])
    }
}

fn find_or_add<T>(all: &mut Vec<T>, new: T, is_same: impl Fn(&T) -> bool) -> usize {
    all.iter().position(is_same).unwrap_or_else(|| {
        all.push(new);
        all.len() - 1
    })
}

/// False on the line that is being weakened.
#[track_caller]
pub(super) fn is_kept() -> bool {
    let caller = Location::caller();
    WEAKENED
        .get()
        .is_none_or(|(file, line)| line != caller.line() || !caller.file().ends_with(file))
}

#[track_caller]
pub(super) fn kept(order: Ordering) -> Ordering {
    if is_kept() { order } else { Relaxed }
}

/// Tells loom of an access to plain bytes, which it fails unless the atomics have ordered it.
///
/// # Safety
/// As for [`Race::place`].
pub(crate) unsafe fn touch(bytes: *mut u8, writes: bool) {
    if let Some(race) = Race::current() {
        // SAFETY: the caller keeps the byte at `bytes` writable until the race's last access.
        let cell = unsafe { &race.place(bytes).bytes };
        if writes { cell.with_mut(drop) } else { cell.with(drop) }
    }
}

/// Runs `work` as one step that loom does not see. No other thread may share what it changes.
pub(crate) fn unobserved(work: impl FnOnce()) {
    let race = RACE.take();
    work();
    RACE.set(race);
}

/// Makes this thread one of a process that could not register for `membarrier`.
pub(crate) fn escape_membarrier() {
    Race::current().inspect(|race| race.unreached.set(Some(thread::current().id())));
}

pub(crate) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(STACK_WORDS).spawn(work).unwrap()
}

/// Runs both at once. Whatever they touch has to be given back, or to outlive the model's checks.
pub(crate) fn race<A: Send + 'static, B>(
    first: impl FnOnce() -> A + Send + 'static,
    second: impl FnOnce() -> B,
) -> (A, B) {
    RACE.set(Some(Rc::default()));
    let first = spawn(first);
    let second = second();
    (first.join().unwrap(), second)
}

fn explore(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(PREEMPTIONS);
    builder.check(move || {
        EXECUTIONS.set(EXECUTIONS.get() + 1);
        RACE.set(None);
        spawn(model).join().unwrap();
    });
}

/// The first line of a source file that has a text. In `A ... B`, it is the first `B` after `A`.
fn line_of(file: &str, texts: &str) -> u32 {
    let source = match file {
        "barrier.rs" => include_str!("../shm/barrier.rs"),
        "doorbell.rs" => include_str!("../shm/doorbell.rs"),
        "consumer.rs" => include_str!("../shm/ring/consumer.rs"),
        "producer.rs" => include_str!("../shm/ring/producer.rs"),
        "reply_slot.rs" => include_str!("../shm/ring/reply_slot.rs"),
        "signal.rs" => include_str!("../shm/signal.rs"),
        "waker.rs" => include_str!("../waker.rs"),
        _ => panic!("no model knows {file}"),
    };
    let mut lines = (1..).zip(source.lines());
    let found = texts.split(" ... ").map(|text| lines.find(|(_, line)| line.contains(text)));
    found.fold(None, |_, line| line).unwrap_or_else(|| panic!("{file} no longer has `{texts}`")).0
}

/// The model has to pass. It has to fail when any one of the lines in `needs`, each a file and some
/// of its text, is weakened: its atomics become relaxed, and its fences go.
pub(crate) fn check(needs: &[(&'static str, &str)], model: fn()) {
    // Recognizing a byte changes it, and models share a static.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    EXECUTIONS.set(0);
    explore(model);
    println!("{} executions passed.", EXECUTIONS.get());
    for &(file, text) in needs {
        println!("The next panic is expected: `{text}` is weakened.");
        WEAKENED.set(Some((file, line_of(file, text))));
        let has_failed = panic::catch_unwind(|| explore(model)).is_err();
        assert!(has_failed, "the model does not notice when `{text}` is weakened");
    }
    WEAKENED.set(None);
    RACE.set(None);
}
