//! Reads a host, and a `host:port`, as people and settings spell them. Nothing is looked up or dialled.

use selvedge_transports::names::{HostName, host_and_port};

fn is_refused_helpfully(why: &str) {
    assert!(!why.is_empty() && !why.contains(char::is_control), "{why:?}");
}

fn spelling(host: &HostName) -> String {
    match host {
        HostName::Ip(address) => address.to_string().rsplit_once(':').unwrap().0.into(),
        HostName::Localhost => "localhost".into(),
        HostName::Name(name) => name.clone(),
    }
}

fn reads_back(host: &HostName) {
    let text = spelling(host);
    assert_eq!(HostName::parse(&text).as_ref(), Ok(host));
    assert_eq!(HostName::parse(&format!(" {}\r\n", text.to_ascii_uppercase())).as_ref(), Ok(host));
    assert_eq!(host_and_port(&format!("{text}:80")), Ok((host.clone(), 80)));
}

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for read in [HostName::parse(&text), host_and_port(&text).map(|(host, _)| host)] {
        match read {
            Ok(host) => reads_back(&host),
            Err(why) => is_refused_helpfully(&why),
        }
    }
}
