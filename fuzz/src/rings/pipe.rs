//! One pipe on the heap, where the sanitizer sees an access that is out by a byte.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::memory::Span;
use selvedge_core::pipe::{Pipe, Reader, WORDS_LEN, Writer};

use crate::input::Input;

/// The offsets of a pipe's words.
pub const WORDS: [usize; 6] = [0, 8, 16, 128, 256, 384];

#[repr(align(128))]
struct Words([AtomicU64; WORDS_LEN / 8]);

pub fn run(input: &mut Input) {
    let words = Box::new(Words([const { AtomicU64::new(0) }; WORDS_LEN / 8]));
    let mut bytes = vec![0_u8; input.pick(&[64, 4096, 32 << 10])];
    let (capacity, inside) = (bytes.len(), bytes.as_mut_ptr_range());
    // SAFETY: both outlive the pipe, whose words are aligned and whose length is a power of two.
    let pipe =
        unsafe { Pipe::new(words.0.as_ptr().cast_mut().cast(), Span::new(inside.start, capacity)) };
    let (mut writer, mut reader) = (Writer::new(pipe), Reader::new(pipe));
    // What the pipe holds, until a word is false.
    let mut model = Some(VecDeque::<u8>::new());
    while !input.is_spent() {
        match input.byte() {
            serial @ ..96 => {
                let from = vec![serial; input.length()];
                // SAFETY: it is a vector.
                let count = unsafe { writer.write(Span::of(&from), from.len() % 2 == 1) };
                writer.publish();
                assert!(count <= from.len().min(capacity));
                if let Some(model) = &mut model {
                    assert_eq!(count, from.len().min(capacity - model.len()));
                    model.extend(&from[..count]);
                }
            }
            96..192 => {
                let most = input.length();
                let run = reader.peek(most);
                assert!(run.len() <= most && inside.contains(&run.as_ptr()));
                assert!(run.as_ptr().wrapping_add(run.len()) <= inside.end);
                if let Some(model) = &mut model {
                    assert_eq!(run.is_empty(), most == 0 || model.is_empty());
                    // SAFETY: it lies in the ring, which nothing writes meanwhile.
                    assert!(Vec::from_iter(model.drain(..run.len())) == unsafe { run.as_slice() });
                }
                reader.pass(run.len());
            }
            _ => {
                let word = &words.0[input.pick(&WORDS) / 8];
                word.store(input.instead_of(word.load(Relaxed), &[]), Relaxed);
                model = None;
            }
        }
        assert!(pipe.unread() <= capacity);
    }
}
