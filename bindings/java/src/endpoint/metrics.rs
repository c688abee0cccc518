//! Endpoints' metrics, for `Metrics` and as Prometheus text.

use std::fmt::Write;
use std::sync::Weak;

use jni::JNIEnv;
use jni::objects::JString;
use selvedge::metrics::{Counts, Metrics, Traffic, to_prometheus};

use super::{ENDPOINTS, Endpoint};
use crate::boundary::{guard, lock};
use crate::object::Object;

/// Lines of a subject and then names and numbers, all between spaces. The first subject is the worker's
/// identity, and the others are its peers' handles.
fn describe(metrics: &Metrics) -> String {
    let Metrics { worker, uptime, peers_arrived, peers_failed, .. } = metrics;
    let mut text = format!("{worker} uptime {}", uptime.as_nanos());
    _ = write!(text, " peers_arrived {peers_arrived} peers_failed {peers_failed}");
    add_counts(&mut text, &metrics.total);
    for peer in &metrics.peers {
        _ = write!(text, "\n{}", peer.peer.to_bits());
        add_counts(&mut text, &peer.counts);
    }
    text
}

/// Those that are zero are left out.
fn add_counts(text: &mut String, counts: &Counts) {
    let mut add = |group: &str, name: &str, count: u64| {
        if count > 0 {
            _ = write!(text, " {group}{name} {count}");
        }
    };
    for (kind, &Traffic { sent, received, bytes_sent, bytes_received, .. }) in counts.by_kind() {
        add("sent.", kind, sent);
        add("received.", kind, received);
        add("bytes_sent.", kind, bytes_sent);
        add("bytes_received.", kind, bytes_received);
    }
    counts.errors.by_kind().for_each(|(_, kind, count)| add("errors.", kind, count));
    add("", "streams_opened", counts.streams_opened);
    add("", "streams_accepted", counts.streams_accepted);
    add("", "credit_stalls", counts.credit_stalls);
    add("", "credit_wait", counts.credit_wait.as_nanos() as u64);
    add("", "sent_without_credit", counts.sent_without_credit);
    add("", "unexpected", counts.unexpected);
    add("", "failovers", counts.failovers);
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_metrics<'a>(
    env: JNIEnv<'a>,
    this: Object,
) -> JString<'a> {
    guard(env, |env| {
        let metrics = this.get::<Endpoint>(env)?.handle.metrics().wait()?;
        Ok(env.new_string(describe(&metrics))?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_prometheus<'a>(
    env: JNIEnv<'a>,
    this: Object,
) -> JString<'a> {
    guard(env, |env| {
        let metrics = this.get::<Endpoint>(env)?.handle.metrics().wait()?;
        Ok(env.new_string(metrics.to_prometheus())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_prometheusOfAll(env: JNIEnv<'_>) -> JString<'_> {
    guard(env, |env| {
        let endpoints: Vec<_> = lock(&ENDPOINTS).iter().filter_map(Weak::upgrade).collect();
        // One that has been stopped fails, and has nothing more to report.
        let all = endpoints.iter().filter_map(|endpoint| endpoint.handle.metrics().wait().ok());
        Ok(env.new_string(to_prometheus(&all.collect::<Vec<_>>()))?)
    })
}
