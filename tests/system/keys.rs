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
fn a_key_file_gives_one_key_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with_key = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        Process::new(&format!("key_file={}", file.path().display()))
    };
    for key in ["open-sesame", "Schlüssel\nin two lines"] {
        let windows = format!("\u{feff}{key}\n\n \n").replace('\n', "\r\n");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| windows.encode_utf16().flat_map(unit).collect::<Vec<_>>());
        let mut server = with_key(key.as_bytes());
        let port = server.listen(HOST);
        for saved in [windows.as_bytes(), &little, &big] {
            assert_has(&with_key(saved).dial(HOST, port), &[" by shm"]);
        }
        let typed = Process::new("key=open-sesame").dial(HOST, port);
        assert_has(&typed, &[if key == "open-sesame" { " by shm" } else { "Refused" }]);
    }
}

#[test]
fn a_keyless_listener_serves_loopback_but_cannot_pass_for_one_with_a_key() {
    let mut server = Process::new("");
    let port = server.listen(HOST);
    assert_has(&Process::new("").dial(HOST, port), &[" by shm"]);
    assert_has(&Process::new("key=open-sesame").dial(HOST, port), &["Refused", "keys differ"]);
}
