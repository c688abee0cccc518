//! Settings that choose an adapter, or cannot be met.

use selvedge::{Context, ErrorKind, Transport};

use crate::fabric::{device, devices_setting};
use crate::process::assert_has;
use crate::rig::*;

/// Why a process with these settings cannot use verbs.
#[track_caller]
fn objection(name: &str, value: &str) -> String {
    let builder =
        Context::builder().force("transports", "all").force("devices", devices_setting(0));
    match builder.force(name, value).build() {
        Ok(context) => {
            let mut all = context.transports().into_iter();
            let verbs = all.find(|one| one.transport == Transport::Verbs).unwrap();
            verbs.unusable.unwrap_or_else(|| panic!("{name}={value} gives {:?}", verbs.adapters))
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::InvalidSetting, "{error}");
            error.to_string()
        }
    }
}

#[test]
fn each_side_uses_the_adapter_that_it_names() {
    let Some(fabric) = adapters() else { return };
    let (a, b) = fabric.pair("");
    for (end, mut side) in [a, b].into_iter().enumerate() {
        let adapter = side.run(say_adapter);
        assert!(adapter.starts_with(device(end)), "{adapter}");
    }
}

#[test]
fn loopback_alone_rules_verbs_out_and_both_sides_say_so() {
    let Some(fabric) = adapters() else { return };
    let mut a = fabric.start(0, "transports=verbs,tcp devices=lo");
    let mut b = fabric.start(1, "transports=verbs,tcp");
    b.link(&mut a);
    for side in [&mut a, &mut b] {
        assert_has(&side.run(say_why_tcp), &["SELVEDGE_DEVICES"]);
    }
}

#[test]
fn an_unknown_device_or_port_is_an_error_with_the_choices() {
    let Some(_fabric) = adapters() else { return };
    let device = device(0).split(':').next().unwrap();
    for unknown in ["mlx9_9".into(), format!("{device}:99")] {
        let error = Context::builder().force("devices", &unknown).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        let text = error.to_string();
        assert_has(&text, &["SELVEDGE_DEVICES", &unknown]);
        assert_has(&text.replace(&unknown, ""), &[device, "lo"]);
    }
}

#[test]
fn a_value_that_cannot_be_used_is_blamed_by_name() {
    let Some(_fabric) = adapters() else { return };
    for (name, value) in [
        ("SELVEDGE_VERBS_GID_INDEX", "first"),
        ("SELVEDGE_VERBS_GID_INDEX", "250"),
        ("SELVEDGE_VERBS_PKEY", "0x10000"),
        ("SELVEDGE_VERBS_PKEY", "0x7e57"),
        ("SELVEDGE_VERBS_SERVICE_LEVEL", "16"),
        ("SELVEDGE_VERBS_TRAFFIC_CLASS", "256"),
    ] {
        assert_has(&objection(name, value), &[name]);
    }
}
