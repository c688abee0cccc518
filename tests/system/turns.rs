//! What starts after a long transfer to the same peer does not wait for its end.

use selvedge::{Access, Context, Envelope, Peer, Region, Rights, Selector, Transport, Worker};

use crate::node::deadline;

on_each! {
    short_operations_pass_a_long_one,
    a_fence_holds_back_accesses_and_not_messages
    => shm, uring, epoll
}

/// Far more than the kernel buffers.
const LONG: usize = 96 << 20;

struct Scene {
    a: Worker,
    b: Worker,
    to_b: Peer,
    region: Region,
}

impl Scene {
    fn new(transport: Transport) -> Self {
        let builder = Context::builder().force("transports", transport).force("devices", "lo");
        let context = builder.force("kernel_copy", "off").build().unwrap();
        let (mut a, b) = (context.worker().unwrap(), context.worker().unwrap());
        let region = context.register_region(&mut vec![0; LONG], Rights::ALL).unwrap();
        let mut scene = Self { to_b: a.peer(b.address()), a, b, region };
        scene.a.put(scene.at(0), vec![0], 0);
        scene.order_of(1);
        scene
    }

    fn at(&self, offset: usize) -> Access {
        Access::new(self.to_b, self.region.key(), offset as u64)
    }

    /// The tokens of the next completions on either side, but for those of zero.
    fn order_of(&mut self, count: usize) -> Vec<u64> {
        let (mut tokens, give_up) = (Vec::new(), deadline());
        while tokens.len() < count {
            assert!(std::time::Instant::now() < give_up, "only {tokens:?} completed");
            for worker in [&mut self.a, &mut self.b] {
                worker.progress();
                let completions = std::iter::from_fn(|| worker.next_completion());
                tokens.extend(completions.map(|it| it.result.map(|_| it.token).unwrap()));
            }
        }
        tokens.retain(|&token| token != 0);
        tokens
    }

    fn start_message(&mut self, len: usize, token: u64) {
        self.b.receive_vec(Selector::tag(token), token);
        self.a.send(Envelope::new(self.to_b, token), vec![0; len], 0);
    }
}

fn short_operations_pass_a_long_one(transport: Transport) {
    let mut scene = Scene::new(transport);
    for kind in ["put", "get", "send"] {
        match kind {
            "put" => _ = scene.a.put(scene.at(0), vec![1; LONG], 9),
            "get" => _ = scene.a.get(scene.at(0), vec![0; LONG], 9),
            _ => scene.start_message(LONG, 9),
        }
        scene.start_message(8, 1);
        scene.start_message(2 << 20, 2);
        scene.a.put(scene.at(0), vec![1; 2 << 20], 3);
        scene.a.get(scene.at(0), vec![0; 2 << 20], 4);
        let order = scene.order_of(7 + usize::from(kind == "send"));
        assert_eq!(order.last(), Some(&9), "{kind}: {order:?}");
    }
}

fn a_fence_holds_back_accesses_and_not_messages(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.a.put(scene.at(0), vec![1; LONG], 2);
    scene.a.fence(Some(scene.to_b));
    scene.a.put(scene.at(LONG - 1), vec![7], 3);
    scene.a.flush_memory(Some(scene.to_b), 4);
    scene.start_message(8, 1);
    assert_eq!(scene.order_of(5), [1, 2, 3, 4]);
    let mut last = [0; 2];
    scene.region.read(LONG as u64 - 2, &mut last).unwrap();
    assert_eq!(last, [1, 7]);
}
