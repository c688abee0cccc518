//! Who gets in at a `host:port` listener.

use crate::process::{Process, assert_has};

const HOST: &str = "127.0.0.1";

#[test]
fn only_the_right_key_gets_in_and_the_others_are_told_why() {
    let mut server = Process::new("key=open-sesame");
    let port = server.listen(HOST);
    for settings in ["key=open-barley", ""] {
        let said = Process::new(settings).dial(HOST, port);
        assert_has(&said, &["Refused", "keys differ", "SELVEDGE_KEY"]);
        assert!(!said.contains("open-"), "{said}");
    }
    server.run(|me| assert!(me.worker().next_event().is_none()));
    let mut client = Process::new("key=open-sesame");
    assert_has(&client.dial(HOST, port), &[" by shm"]);
    server.welcome();
    client.talk(&mut server);
}

#[test]
fn a_key_file_may_end_in_crlf() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "open-sesame\r\n").unwrap();
    let mut server = Process::new(&format!("key_file={}", file.path().display()));
    let port = server.listen(HOST);
    assert_has(&Process::new("key=open-sesame").dial(HOST, port), &[" by shm"]);
    assert_has(&Process::new("").dial(HOST, port), &["Refused"]);
}

#[test]
fn a_keyless_listener_serves_loopback_but_cannot_pass_for_one_with_a_key() {
    let mut server = Process::new("");
    let port = server.listen(HOST);
    assert_has(&Process::new("").dial(HOST, port), &[" by shm"]);
    assert_has(&Process::new("key=open-sesame").dial(HOST, port), &["Refused", "keys differ"]);
}
