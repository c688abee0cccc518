//! The traffic that `benchmarks/instructions` runs under callgrind.
//!
//! One thread drives two workers, so it knows when a message is there to be received. Each pass
//! counts one direction, and every call that it makes to the library belongs to one of the two.

use std::hint::black_box;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use selvedge::{
    Access, Buffer, Context, Envelope, ErrorKind, Peer, Piece, Rights, Selector, Worker,
};

const BATCH: usize = 64;
const WARM_UP_MESSAGES: usize = 4 * BATCH;
const PIECES: usize = 50_000;
const PIECE_LEN: usize = 512;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Options {
    #[arg(long)]
    transport: String,
    /// In each pass
    #[arg(long)]
    messages: usize,
    /// How long each message is given to arrive, in microseconds
    #[arg(long)]
    pause: u64,
}

/// Callgrind counts only within this function, which it finds by name.
#[inline(never)]
fn counted_region<T>(work: impl FnOnce() -> T) -> T {
    black_box(work())
}

/// Callgrind writes out its counts after this function, which it finds by name.
#[inline(never)]
fn pass_has_ended(report: &serde_json::Value) {
    println!("{report}");
}

#[inline(always)]
fn count_if<T>(counts: bool, work: impl FnOnce() -> T) -> T {
    if counts { counted_region(work) } else { work() }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Send,
    Receive,
}

#[derive(Clone, Copy)]
struct Pass {
    /// One at a time makes a ping-pong, and more make a stream in one direction.
    batch: usize,
    tries: bool,
    counts: Option<Direction>,
    pause: Duration,
}

/// The polls that found nothing although something was awaited, for each direction.
#[derive(Default)]
struct IdlePolls([u64; 2]);

struct End {
    worker: Worker,
    peer: Peer,
    tag: u64,
    /// Never freed, so that operations can borrow it.
    memory: NonNull<[u8]>,
    unsent: usize,
    /// The operations whose completions have not been taken.
    pending: usize,
}

impl End {
    fn new(worker: Worker, peer: Peer) -> Self {
        // A runtime's tags and lengths are not constants, so the compiler is kept from seeing these.
        let memory = black_box(NonNull::from(vec![1; 8].leak()));
        Self { worker, peer, tag: black_box(7), memory, unsent: 0, pending: 0 }
    }

    #[inline(always)]
    fn lend(&self) -> Buffer {
        // SAFETY: the memory is never freed, and only this worker's operations touch it.
        unsafe { Buffer::from_raw(self.memory.cast(), self.memory.len()) }
    }

    /// Stops early if the link is full.
    #[inline(always)]
    fn try_send(&mut self) -> Result<()> {
        while self.unsent > 0 {
            // SAFETY: no receive is pending while this end sends.
            let bytes = unsafe { self.memory.as_ref() };
            match self.worker.try_send(Envelope::new(self.peer, self.tag), bytes) {
                Ok(()) => self.unsent -= 1,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Says whether it polled in vain.
    #[inline(always)]
    fn send(&mut self) -> Result<bool> {
        let count = std::mem::take(&mut self.unsent);
        for _ in 0..count {
            self.worker.send(Envelope::new(self.peer, self.tag), self.lend(), 0);
        }
        self.pending += count;
        self.take_completions()?;
        if self.pending == 0 { Ok(false) } else { self.finish(0) }
    }

    /// Says whether it polled in vain. `held_back` messages have not left the sender yet.
    #[inline(always)]
    fn receive(&mut self, count: usize, held_back: usize) -> Result<bool> {
        for _ in 0..count {
            self.worker.receive(Selector::tag(self.tag).from(self.peer), self.lend(), 0);
        }
        self.pending += count;
        self.finish(held_back)
    }

    /// Polls until only `left` are pending, or until a poll finds nothing, which it reports.
    #[inline(always)]
    fn finish(&mut self, left: usize) -> Result<bool> {
        loop {
            let worked = self.worker.progress();
            self.take_completions()?;
            if self.pending <= left || !worked {
                return Ok(self.pending > left);
            }
        }
    }

    #[inline(always)]
    fn take_completions(&mut self) -> Result<()> {
        while self.pending > 0
            && let Some(completion) = self.worker.next_completion()
        {
            ensure!(completion.result?.len == self.memory.len(), "a message was cut short");
            self.pending -= 1;
        }
        Ok(())
    }
}

/// Moves one batch. It takes a single turn of each side unless the link is full or late.
fn deliver(from: &mut End, to: &mut End, pass: Pass, idle: &mut IdlePolls) -> Result<()> {
    let give_up = Instant::now() + PATIENCE;
    let counts_sends = pass.counts == Some(Direction::Send);
    let counts_receives = pass.counts == Some(Direction::Receive);
    let mut unposted = pass.batch;
    from.unsent = pass.batch;
    // A stream's sender has no receives whose polls would bring it credit and free its queue.
    let mut polls_first = pass.batch > 1;
    while unposted + from.unsent + from.pending + to.pending > 0 {
        ensure!(Instant::now() < give_up, "messages did not arrive");
        if polls_first {
            count_if(counts_sends, || from.worker.progress());
        }
        if pass.tries {
            count_if(counts_sends, || from.try_send())?;
        } else {
            idle.0[Direction::Send as usize] += u64::from(count_if(counts_sends, || from.send())?);
        }
        std::thread::sleep(pass.pause * pass.batch as u32);
        let (count, held_back) = (std::mem::take(&mut unposted), from.unsent + from.pending);
        if count + to.pending > 0 {
            let in_vain = count_if(counts_receives, || to.receive(count, held_back))?;
            idle.0[Direction::Receive as usize] += u64::from(in_vain);
        }
        if pass.batch > 1 {
            // For the credit that the receiver has just returned.
            std::thread::sleep(pass.pause);
        }
        polls_first = true;
    }
    Ok(())
}

fn run(ends: &mut [End; 2], pass: Pass, batches: usize) -> Result<IdlePolls> {
    let mut idle = IdlePolls::default();
    let [first, second] = ends;
    for number in 0..batches {
        if pass.batch == 1 && number % 2 == 1 {
            deliver(second, first, pass, &mut idle)?;
        } else {
            deliver(first, second, pass, &mut idle)?;
        }
    }
    Ok(idle)
}

/// Counts a list of puts and one of gets, each after a first that attaches and registers.
fn count_lists(context: &Context, ends: &mut [End; 2], pause: Duration) -> Result<()> {
    let [End { worker, peer, .. }, End { worker: target, .. }] = ends;
    let region = context.allocate_region(PIECES * PIECE_LEN, Rights::ALL)?;
    let access = Access::new(*peer, region.key(), 0);
    let mut pool = Buffer::from(context.register(vec![1_u8; PIECES * PIECE_LEN])?);
    // In reverse, so that none merge.
    let piece = |at| {
        let remote = ((PIECES - 1 - at) * PIECE_LEN) as u64;
        Piece { local: at * PIECE_LEN, remote, len: PIECE_LEN }
    };
    for (call, counts) in [("put", false), ("put", true), ("get", false), ("get", true)] {
        let pieces: Vec<_> = (0..PIECES).map(piece).collect();
        count_if(counts, || match call {
            "put" => worker.put_list(access, pool, pieces, 0),
            _ => worker.get_list(access, pool, pieces, 0),
        });
        let (give_up, mut idle_polls) = (Instant::now() + PATIENCE, 0);
        let completion = loop {
            ensure!(Instant::now() < give_up, "a list did not end");
            if let Some(completion) = count_if(counts, || worker.next_completion()) {
                break completion;
            }
            std::thread::sleep(pause * BATCH as u32);
            target.progress();
            idle_polls += u64::from(!count_if(counts, || worker.progress()));
        };
        ensure!(completion.result?.len == PIECES * PIECE_LEN, "a list was cut short");
        pool = completion.buffer;
        if counts {
            pass_has_ended(&serde_json::json!({
                "batch": PIECES,
                "sender": call,
                "direction": "list",
                "messages": PIECES,
                "idle_polls": idle_polls,
            }));
        }
    }
    Ok(())
}

fn connect(context: &Context) -> Result<[End; 2]> {
    let (mut first, mut second) = (context.worker()?, context.worker()?);
    let peer = first.peer(second.address());
    first.send(Envelope::new(peer, 0).synchronous(), vec![0; 8], 0);
    second.receive_vec(Selector::any(), 0);
    let (give_up, mut back) = (Instant::now() + PATIENCE, None);
    loop {
        ensure!(Instant::now() < give_up, "the workers did not connect");
        first.wait(Some(Duration::from_millis(1)));
        second.wait(Some(Duration::from_millis(1)));
        if let Some(received) = second.next_completion() {
            back = Some(received.result?.peer);
        }
        if let Some(sent) = first.next_completion() {
            sent.result?;
            let back = back.expect("a synchronous send ends after its receive");
            return Ok([End::new(first, peer), End::new(second, back)]);
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let builder = Context::builder().set("linger", 0);
    let context = builder.force("transports", &options.transport).build()?;
    let mut ends = connect(&context)?;
    let pause = Duration::from_micros(options.pause);
    for (batch, tries) in [(1, true), (1, false), (BATCH, true), (BATCH, false)] {
        let pass = Pass { batch, tries, counts: None, pause };
        run(&mut ends, pass, WARM_UP_MESSAGES / batch)?;
        for (direction, name) in [(Direction::Send, "send"), (Direction::Receive, "receive")] {
            let batches = options.messages.div_ceil(batch);
            let idle = run(&mut ends, Pass { counts: Some(direction), ..pass }, batches)?;
            pass_has_ended(&serde_json::json!({
                "batch": batch,
                "sender": if tries { "try_send" } else { "send" },
                "direction": name,
                "messages": batches * batch,
                "idle_polls": idle.0[direction as usize],
            }));
        }
    }
    count_lists(&context, &mut ends, pause)
}
