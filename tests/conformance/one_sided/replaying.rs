//! Random accesses to a mapped region and a registered one, against an array of bytes for each.

use std::cell::RefCell;

use quickcheck::{Arbitrary, Gen, QuickCheck};

use super::*;

const LEN: usize = 150_000;

#[derive(Clone, Copy, Debug)]
enum Action {
    Put { len: usize, signal: Option<usize>, is_try: bool },
    Get(usize),
    Xor { operand: u64, fetches: bool },
    Progress { of_b: bool },
    Message,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    region: usize,
    offset: usize,
    action: Action,
}

/// Most are close together, so that they collide, and some are near the end or past it.
fn offset(g: &mut Gen) -> usize {
    let near =
        g.choose(&[0, 0, 0, 70_000, LEN - 40]).unwrap() + usize::from(u8::arbitrary(g) % 8) * 8;
    near + g.choose(&[0, 0, 0, 0, 0, 1, 4]).unwrap()
}

impl Arbitrary for Step {
    fn arbitrary(g: &mut Gen) -> Self {
        let len = u32::arbitrary(g) as usize % g.choose(&[9, 9, 100, 3000, LEN]).unwrap();
        let [one, other] = [(); 2].map(|()| bool::arbitrary(g));
        let action = match u8::arbitrary(g) % 11 {
            0..3 => Action::Put { len, signal: one.then(|| offset(g)), is_try: other },
            3..5 => Action::Get(len),
            5..7 => Action::Xor { operand: u64::arbitrary(g), fetches: one },
            7 => Action::Message,
            _ => Action::Progress { of_b: one },
        };
        Self { region: bool::arbitrary(g).into(), offset: offset(g), action }
    }
}

/// What a completion must hold, or `None` if it must be denied.
type Expected = Option<(Vec<u8>, Option<u64>)>;

struct Model(Vec<u8>);

impl Model {
    fn update(&mut self, offset: usize, change: impl Fn(u64) -> u64) -> Option<u64> {
        let word = self.0.get_mut(offset..offset + 8).filter(|_| offset.is_multiple_of(8))?;
        let old = u64::from_ne_bytes((&*word).try_into().unwrap());
        word.copy_from_slice(&change(old).to_ne_bytes());
        Some(old)
    }

    fn put(&mut self, offset: usize, bytes: &[u8], signal: Option<usize>) -> Expected {
        signal.map_or(Some(0), |word| self.update(word, |old| old))?;
        self.0.get_mut(offset..offset + bytes.len())?.copy_from_slice(bytes);
        signal.map(|word| self.update(word, |old| old.wrapping_add(3)));
        Some((bytes.to_vec(), None))
    }
}

thread_local! {
    /// A property cannot capture the pair.
    static SUBJECT: RefCell<Option<Pair>> = const { RefCell::new(None) };
}

/// Starts the step, and whatever it takes to keep later ones behind it.
fn start(
    p: &mut Pair,
    place: Access,
    model: &mut Model,
    step: Step,
    seed: u64,
) -> Option<(Request, Expected)> {
    let (Step { offset, action, .. }, peer) =
        (step, Some(p.a.other).filter(|_| seed.is_multiple_of(2)));
    let started = match action {
        Action::Put { len, signal, is_try } => {
            let bytes = pattern(seed, len);
            let place = signal.map_or(place, |word| place.signal(word as u64, 3));
            let expected = model.put(offset, &bytes, signal);
            if is_try && len <= MAX_TRY_SEND {
                let denial = expected.is_none().then_some(ErrorKind::Denied);
                assert_eq!(p.verdict(|a| a.try_put(place.more(), &bytes)), denial);
                None
            } else {
                Some((p.a.worker.put(place, bytes, 0), expected))
            }
        }
        Action::Get(len) => {
            let get = p.a.worker.get(place, vec![0; len], 0);
            // A fence does not hold a later write behind a get.
            p.flush_memory();
            Some((get, model.0.get(offset..offset + len).map(|bytes| (bytes.to_vec(), None))))
        }
        Action::Xor { operand, fetches } => {
            let (a, xor) = (&mut p.a, Atomic::xor(operand));
            let request = if fetches { a.fetch(place, xor, 0) } else { a.atomic(place, xor, 0) };
            let old = model.update(offset, |old| old ^ operand);
            Some((request, old.map(|old| (Vec::new(), fetches.then_some(old)))))
        }
        Action::Message => Some((p.a.put(1, vec![1]), Some((vec![1], None)))),
        Action::Progress { of_b } => {
            [&mut p.a, &mut p.b][usize::from(of_b)].step();
            None
        }
    };
    p.a.fence(peer);
    started
}

fn follows_the_model(script: Vec<Step>) {
    SUBJECT.with_borrow_mut(|subject| {
        let p = subject.as_mut().unwrap();
        let regions = BACKINGS.map(|backing| backing.make(&p.contexts[1], LEN, Rights::ALL));
        let mut models = [(); 2].map(|()| Model(vec![0; LEN]));
        let mut started = Vec::new();
        for (seed, step) in (0..).zip(script) {
            let place = p.places(&regions[step.region])(step.offset as u64);
            started.extend(start(p, place, &mut models[step.region], step, seed));
        }
        p.flush_memory();
        for (request, expected) in started {
            let done = p.on_a(request);
            match done.result {
                Ok(status) => assert!(Some((done.buffer.into_vec(), status.immediate)) == expected),
                Err(error) => {
                    assert!(error.kind() == ErrorKind::Denied && expected.is_none(), "{error}")
                }
            }
        }
        assert!(regions.iter().zip(models).all(|(region, model)| contents(region) == model.0));
    });
}

pub fn fenced_accesses_act_as_on_an_array_of_bytes(link: Link) {
    let cases = std::env::var("ACCESS_CASES").map_or(30, |text| text.parse().unwrap());
    SUBJECT.set(Some(link.pair()));
    let check = QuickCheck::new().rng(Gen::from_size_and_seed(150, cases));
    check.tests(cases).max_tests(cases).quickcheck(follows_the_model as fn(_));
    SUBJECT.take();
}
