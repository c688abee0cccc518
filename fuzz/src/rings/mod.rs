//! Writes a live worker's shared memory between its calls, as a peer on its host could.
//!
//! The offsets are those of docs/wire-format.md.

mod pipe;

use std::fs::File;
use std::os::unix::fs::FileExt;

use selvedge::Peer;
use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_transports::made_files;

use crate::input::{Input, names_in};
use crate::live::{Meddler, Party, Promise, Scene, party, patiently};

const STREAM: &str = "selvedge-stream";
const SLOT: u64 = 64;
const SLOTS: u64 = 1024;
/// Each pair has the rogue's first, since it dials.
const SIDES: [u64; 2] = [0, 2560];
const REPLY_SLOT: u64 = 5120;
const RINGS: [u64; 2] = [64 << 10, 640 << 10];
/// What it wants, what it has consumed, its bit, and its cancellation epoch.
const SIDE_WORDS: [u64; 4] = [0, 128, 256, 384];
/// A frame in the reply slot leaves its slot blank, so the search for frames goes on past this many.
const MOST_BLANKS: u64 = 16;
const CURSORS: std::ops::Range<u64> = 512..2560;

fn read<const N: usize>(file: &File, offset: u64) -> [u8; N] {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

fn scribble(file: &File, offset: u64, heard: &[u64], input: &mut Input) {
    let old = u64::from_ne_bytes(read(file, offset));
    file.write_all_at(&input.instead_of(old, heard).to_ne_bytes(), offset).unwrap();
}

fn stamp(count: u64) -> u8 {
    (count / SLOTS) as u8 | 0x80
}

struct Scribbler {
    link: File,
    /// The victim's, which the bystander rings too.
    doorbell: File,
    streams: Vec<File>,
    /// How many slots of each ring have been written.
    heads: [u64; 2],
    heard: Vec<u64>,
}

impl Scribbler {
    fn slot(ring: usize, count: u64) -> u64 {
        RINGS[ring] + count % SLOTS * SLOT
    }

    fn find_heads(&mut self) {
        for (ring, head) in self.heads.iter_mut().enumerate() {
            let mut at = *head;
            while at < *head + MOST_BLANKS {
                let slot: [u8; SLOT as usize] = read(&self.link, Self::slot(ring, at));
                let (header, body) = slot.split_first_chunk().unwrap();
                let header = Header::from_bytes(header);
                if (header.words()[0] >> 56) as u8 == stamp(at) {
                    self.heard.extend(names_in(header, body).into_iter().filter(|_| ring == 0));
                    *head = at + 1;
                }
                at += 1;
            }
        }
    }

    /// A body that is too long for the slot is whatever the area holds. With no count, the frame
    /// goes in the reply slot.
    fn forge(&mut self, count: Option<u64>, input: &mut Input) {
        let (header, mut body) = input.frame(&self.heard);
        body.truncate(count.map_or(2 * SLOT, |_| SLOT) as usize - HEADER_LEN);
        let (stamp, offset) = count.map_or((2, REPLY_SLOT), |it| (stamp(it), Self::slot(1, it)));
        let bytes = [&header.with_padding(stamp).to_bytes()[..], &body].concat();
        self.link.write_all_at(&bytes, offset).unwrap();
    }
}

impl Meddler for Scribbler {
    const HAS_SOCKETS: bool = true;

    fn watch(&mut self, step: impl FnOnce()) {
        let ((), files) = made_files::during(step);
        self.streams.extend(files.into_iter().filter(|it| it.0 == STREAM).map(|it| it.1));
    }

    fn meddle(&mut self, input: &mut Input) {
        self.find_heads();
        let (action, side) = (input.below(12), input.pick(&[1, 1, 1, 0]));
        let recent = self.heads[side].saturating_sub(input.below(8) as u64);
        let (file, offset) = match (action, input.recent(&self.streams)) {
            (0, _) => return self.forge(None, input),
            (1, _) => return self.forge(Some(self.heads[1] + input.below(3) as u64), input),
            (2, _) => return self.forge(Some(recent), input),
            (3, _) => (&self.link, SIDES[input.below(2)] + input.pick(&SIDE_WORDS)),
            (4, _) => {
                (&self.link, SIDES[input.below(2)] + CURSORS.start + 128 * input.below(16) as u64)
            }
            (5, _) => (&self.doorbell, input.pick(&[0, 8, 512])),
            (6, _) => (&self.link, RINGS[1] + SLOTS * SLOT + 8 * input.length() as u64),
            (7..10, Some(file)) => (file, input.pick(&[0, 512]) + input.pick(&pipe::WORDS) as u64),
            _ => (&self.link, Self::slot(side, recent) + 8 * input.below(8) as u64),
        };
        scribble(file, offset, &self.heard, input);
    }

    fn kill(self, leave: impl FnOnce()) {
        // A process that died would not wait for a chunk that only the input says is on its way.
        let zeros = vec![0; (CURSORS.end - CURSORS.start) as usize];
        self.link.write_all_at(&zeros, SIDES[0] + CURSORS.start).unwrap();
        leave();
    }
}

/// The handles for each other, the victim's first.
fn connect(victim: &mut Party, dialler: &mut Party) -> [Peer; 2] {
    let to_victim = dialler.worker.peer(victim.worker.address());
    dialler.start(Promise::Gives(Vec::new()), |it, token| it.connect(to_victim, token));
    let to_dialler = victim.worker.peer(dialler.worker.address());
    patiently("a handshake", || {
        for party in [&mut *dialler, &mut *victim] {
            _ = (party.worker.arm(), party.turn());
        }
        dialler.pending.is_empty() && victim.worker.path(to_dialler).is_some()
    });
    [to_dialler, to_victim]
}

fn only(name: &str, files: Vec<(String, File)>) -> File {
    let [(_, file)] =
        Vec::from_iter(files.into_iter().filter(|it| it.0 == name)).try_into().unwrap();
    file
}

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    if input.byte() >= 224 {
        return pipe::run(input);
    }
    let (mut victim, files) = made_files::during(|| party(0));
    let doorbell = only("selvedge-doorbell", files);
    let [mut rogue, mut honest] = [1, 2].map(party);
    let honest_peers = connect(&mut victim, &mut honest);
    let (rogues_peers, files) = made_files::during(|| connect(&mut victim, &mut rogue));
    let link = only("selvedge-link", files);
    let scribbler = Scribbler { link, doorbell, streams: vec![], heads: [0; 2], heard: vec![] };
    Scene::play(victim, (rogue, rogues_peers), (honest, honest_peers), scribbler, input);
}
