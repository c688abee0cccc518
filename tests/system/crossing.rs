//! Two workers that dial each other, stepped by one thread.

use std::time::{Duration, Instant};

use selvedge::{Context, Envelope, Selector, Worker};

/// After this much silence, a worker's `progress` dials before it looks at its sockets.
const SILENCE: Duration = Duration::from_millis(120);

#[test]
fn a_message_arrives_though_its_sender_went_before_the_receiver_had_the_link() {
    let builder = Context::builder().force("devices", "lo").force("transports", "shm");
    let context = builder.force("linger", 0).build().unwrap();
    let give_up = Instant::now() + Duration::from_secs(60);
    let start = |_| {
        let (mut sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
        let to = sender.peer(receiver.address());
        sender.send(Envelope::new(to, 0).deadline(give_up), vec![7], 0);
        (sender, receiver)
    };
    // Which of the two has the link first follows from their names, so there are many pairs.
    let mut pairs: Vec<(Worker, Worker)> = (0..12).map(start).collect();
    while !pairs.is_empty() {
        let since = Instant::now();
        while since.elapsed() < SILENCE {
            pairs.iter_mut().for_each(|(_, receiver)| _ = receiver.progress());
        }
        let has_sent = |(sender, _): &mut (Worker, Worker)| {
            sender.wait(Some(Duration::from_millis(1)));
            sender.next_completion().map(|sent| sent.result.unwrap()).is_some()
        };
        for (sender, mut receiver) in pairs.extract_if(.., has_sent) {
            let from = receiver.peer(sender.address());
            drop(sender);
            let receive = receiver.receive_vec(Selector::tag(0).from(from).deadline(give_up), 0);
            receiver.progress();
            assert_eq!(receiver.wait_for(receive).result.unwrap().len, 1);
        }
    }
}
