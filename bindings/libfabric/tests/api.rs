//! The provider through libfabric's own headers and library: each scenario in api/, on each path.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{text}", output.status);
    text
}

/// Cargo builds no `cdylib` for tests.
static PROVIDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let profile = folder.file_name().unwrap().to_str().unwrap().replace("debug", "dev");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(CRATE).env("CARGO_TARGET_DIR", folder.parent().unwrap());
    // An example gives the dependencies the features that they have now, so none is built again.
    run(cargo.args(["build", "--workspace", "--lib", "--example=ranks", "--profile", &profile]));
    folder
});

static SANITIZED: LazyLock<PathBuf> = LazyLock::new(|| {
    build("libfabric-api", "-fsanitize=address,undefined -fno-sanitize-recover=all")
});

/// It makes every call on the stack of a user-level thread.
static SMALL_STACKED: LazyLock<PathBuf> = LazyLock::new(|| {
    let flags =
        "../tests/small_stack.c tests/load_providers.c -Wl,--wrap=main,--wrap=pthread_create";
    build("libfabric-small-stack", flags)
});

fn build(name: &str, flags: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let line =
        format!("cc -Wall -Wextra -Werror -g {flags} tests/api/*.c -lfabric -lpthread -o \"$0\"");
    run(Command::new("sh").current_dir(CRATE).args(["-c", &line]).arg(&program));
    program
}

fn scenario(name: &str, transport: &str) -> Command {
    scenario_in(&SANITIZED, name, transport)
}

fn scenario_in(program: &Path, name: &str, transport: &str) -> Command {
    let mut command = Command::new("timeout");
    // Some kernels randomize addresses more than the sanitizer can bear.
    command.args(["300", "setarch", "--addr-no-randomize"]).arg(program).arg(name);
    command.env("FI_PROVIDER_PATH", &*PROVIDER).env("FI_PROVIDER", "selvedge");
    command.env("SELVEDGE_DEVICES", "lo").env("SELVEDGE_TRANSPORTS", transport);
    command
}

macro_rules! scenarios {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            for transport in ["shm", "tcp"] {
                run(&mut scenario(stringify!($name), transport));
                let mut small = scenario_in(&SMALL_STACKED, stringify!($name), transport);
                run(small.env("SELVEDGE_ENCRYPTION", "required"));
            }
        })*

        #[test]
        fn every_scenario_is_run() {
            let listed = run(&mut scenario("", "shm"));
            let (mut listed, mut ours) = (Vec::from_iter(listed.lines()), [$(stringify!($name)),*]);
            listed.sort_unstable();
            ours.sort_unstable();
            assert_eq!(listed, ours);
        }
    };
}

scenarios! {
    hints_that_cannot_be_met_find_nothing
    misuse_is_refused
    address_vectors_reuse_and_forget_entries
    every_form_of_send_arrives_at_every_length
    each_format_fills_just_its_own_fields
    a_truncated_receive_says_how_much_was_lost
    receives_are_directed_and_name_their_source
    peeks_claim_and_discard
    a_cancelled_receive_leaves_its_message
    a_receive_that_has_its_message_is_not_cancelled
    a_completed_send_needs_no_more_of_its_sender
    short_reads_give_every_completion_once_and_in_order
    a_read_that_finds_only_a_send_still_makes_progress
    closing_discards_a_send_that_nobody_wants
    reads_posted_without_looking_are_all_answered
    an_inject_does_not_wait_for_ever_for_a_link
    multi_receives_pack_messages_in_order
    selective_completions_are_still_counted
    transmit_completion_waits_for_the_peer_and_for_no_receive
    delivery_completion_waits_for_the_peers_progress_and_for_no_receive
    match_completion_waits_for_the_receive
    discovery_answers_as_the_manual_pages_ask
    an_object_that_is_in_use_cannot_be_closed
    a_domain_has_one_progress_thread
    injects_past_the_budget_still_arrive
    reads_and_writes_move_every_length
    a_bad_access_fails_alone
    closing_a_region_ends_its_transfers
    a_failed_inject_has_an_error_entry
    a_key_that_is_used_again_reaches_the_new_region
    reads_and_writes_need_nothing_of_a_target_that_the_kernel_or_an_adapter_reaches
    accesses_keep_their_order_where_that_was_asked_for
    a_write_that_has_completed_is_counted_with_no_more_of_its_initiator
    an_endpoint_that_has_slept_reports_a_write_to_itself
    an_atomic_that_is_tried_again_is_not_passed
    the_whole_address_space_can_be_a_region
    targets_count_and_report_accesses
    every_atomic_agrees_with_c
    atomics_from_several_contexts_lose_nothing
    blocking_reads_wake_for_messages_signals_and_counts
    a_wait_descriptor_turns_readable
    automatic_progress_serves_an_idle_target
    threads_share_an_endpoint
    a_dead_peer_fails_its_own_operations
    a_peer_that_closes_leaves_receives_posted
    closing_frees_descriptors_and_threads
}

#[test]
fn a_bad_setting_is_named() {
    let mut command = scenario("misuse_is_refused", "pigeon");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && text.contains("SELVEDGE_TRANSPORTS"), "{text}");
}
