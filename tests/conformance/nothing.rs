//! Operations that carry no bytes.

use std::io::{Read, Write};

use selvedge::*;

use crate::buffers::{WRITABLE, make};
use crate::rig::*;

#[track_caller]
fn assert_empty(completion: Completion) {
    assert_eq!((completion.result.unwrap().len, completion.buffer.len()), (0, 0));
}

pub fn empty_messages_fit_into_no_room_of_any_kind(link: Link) {
    let mut p = link.pair();
    for (kind, is_synchronous) in WRITABLE.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let [sent, room] = [0, 1].map(|end| make(kind, &[], &p.contexts[end], &mut Vec::new()));
        let to = if is_synchronous { p.a.to(1).synchronous() } else { p.a.to(1) };
        let send = p.a.worker.send(to, sent, 0);
        let claim = p.until_some(|p| p.b.claim(Selector::tag(1)).unwrap());
        let receive = p.b.receive(Selector::claimed(claim), room, 0);
        assert_empty(p.on_b(receive));
        assert_empty(p.on_a(send));
    }
}

pub fn empty_calls_and_stream_writes_cross(link: Link) {
    let mut p = link.pair();
    p.b.set_handler(1, |responder, message| {
        assert!(message.header().is_empty() && message.payload() == Some(&[]));
        let caller = message.promise_reply().unwrap();
        responder.receive(message, Vec::new(), move |responder, done| {
            done.result.unwrap();
            responder.reply(caller, done.buffer).unwrap();
        });
    });
    let call = p.a.worker.call(Active::new(p.a.other, 1), Vec::new(), 0);
    assert_empty(p.on_a(call));

    // An empty write is not the end of a stream, and a stream may end with no byte written.
    let (mut writer, mut reader) = p.stream();
    assert_eq!([writer.write(&[]).unwrap(), reader.read(&mut []).unwrap()], [0; 2]);
    p.settle();
    assert_eq!(reader.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    drop(writer);
    assert_eq!(p.until_some(|_| reader.read(&mut [0]).ok()), 0);
}

pub fn empty_accesses_of_any_kind_reach_the_very_end_of_a_region(link: Link) {
    let mut p = link.pair();
    let regions = [0, 8].into_iter().flat_map(|len| {
        let owner = &p.contexts[1];
        [
            owner.allocate_region(len, Rights::ALL),
            owner.register_region(&mut vec![0; len], Rights::ALL),
        ]
    });
    for region in regions.map(Result::unwrap).collect::<Vec<_>>() {
        let end = Access::new(p.a.other, region.key(), region.len() as u64);
        let parts = Buffer::from_iter(Vec::<Buffer>::new());
        let shared = || p.contexts[0].allocate(0).unwrap();
        let accesses = [
            p.a.worker.put(end, Vec::new(), 0),
            p.a.worker.put(end, shared(), 0),
            p.a.worker.put(end, parts, 0),
            p.a.worker.get(end, Vec::new(), 0),
            p.a.worker.get(end, shared(), 0),
        ];
        accesses.into_iter().for_each(|access| assert_empty(p.on_a(access)));
        p.retry(|a| a.try_put(end, &[]));
        let flush = p.a.flush_memory(None, 0);
        p.on_a(flush).result.unwrap();
    }
}

pub fn a_symmetric_allocation_may_be_empty(link: Link) {
    let mut p = link.pair();
    let addresses = vec![p.a.address().clone(), p.b.address().clone()];
    let [(_ours, on_a), (_theirs, on_b)] = [(&mut p.a, 0), (&mut p.b, 1)].map(|(end, rank)| {
        let team = Team::new(end, &Job::new(rank, addresses.clone()).unwrap()).unwrap();
        let (made, request) = end.allocate_symmetric(&team, 0, Rights::ALL, 0);
        assert!(made.as_ref().unwrap().region().is_empty());
        (made, request)
    });
    p.on_a(on_a).result.unwrap();
    p.on_b(on_b).result.unwrap();
}
