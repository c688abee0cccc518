//! What every transport promises, written once against the public API.
//!
//! A promise that is left out of the lists below is reported as dead code.

#[allow(dead_code, reason = "the verbs tests use the rest")]
#[path = "../verbs/fabric.rs"]
mod fabric;
#[allow(dead_code, reason = "the verbs tests use the rest")]
#[path = "../verbs/memlock.rs"]
mod memlock;
#[allow(dead_code, reason = "the verbs tests use the rest")]
#[path = "../verbs/wire.rs"]
mod wire;

mod buffers;
mod cancelling;
mod connecting;
mod credits;
mod ending;
mod hardship;
mod huge;
mod matching;
mod moving;
mod rig;
mod sizes;
mod waking;

macro_rules! tests {
    ($link:expr; $($module:ident::$name:ident,)*) => {$(
        #[test]
        fn $name() {
            $link.run(crate::$module::$name);
        }
    )*};
}

macro_rules! promises_of_every_link {
    ($link:expr) => {
        tests! { $link;
            sizes::every_length_reaches_a_receive_that_waits,
            sizes::every_length_waits_for_a_late_receive,
            sizes::every_length_is_received_without_knowing_it,
            sizes::every_length_crosses_both_ways_at_once,
            sizes::the_eager_limit_can_be_set_to_either_extreme,
            sizes::a_try_send_takes_every_length_up_to_its_limit,
            sizes::a_try_send_needs_no_further_progress_from_its_sender,
            sizes::blocking_calls_echo_every_length,
            sizes::truncation_keeps_the_front_and_reports_the_true_length,
            sizes::a_worker_sends_every_length_to_itself,
            buffers::every_kind_reaches_every_kind_and_comes_back_with_its_token,
            buffers::lists_of_no_parts_and_of_thousands_gather_and_scatter,
            buffers::a_received_buffer_can_be_posted_again_as_it_is,
            buffers::a_read_only_buffer_is_refused_and_uses_up_no_message,
            buffers::long_messages_are_copied_as_the_path_says,
            matching::channels_never_match_each_other,
            matching::reserved_channels_are_refused_by_every_call,
            matching::another_workers_peer_is_refused,
            matching::ignored_bits_match_anything_and_are_reported_as_sent,
            matching::receives_match_in_the_order_posted_whatever_their_form,
            matching::a_directed_receive_passes_over_other_peers,
            matching::a_probe_and_a_receive_both_see_immediate_data,
            matching::order_holds_across_eager_rendezvous_and_try_sends,
            matching::a_synchronous_send_waits_for_its_receive_and_a_plain_one_does_not,
            matching::a_claimed_message_is_for_its_claim_alone,
            matching::counters_tell_what_crossed,
            cancelling::a_stopped_receive_returns_its_buffer_and_takes_nothing,
            cancelling::a_stopped_send_that_was_not_matched_is_withdrawn,
            cancelling::a_claim_whose_send_was_cancelled_is_withdrawn,
            cancelling::cancelling_what_has_ended_changes_nothing,
            cancelling::a_receive_cancelled_at_any_stage_leaves_its_message_in_place,
            cancelling::a_send_cancelled_at_any_stage_arrives_whole_or_not_at_all,
            cancelling::the_outcomes_of_cancelled_short_sends_tell_which_arrive,
            cancelling::blocking_calls_end_at_their_deadlines_and_not_before,
            cancelling::a_new_deadline_replaces_the_old,
            cancelling::a_stopped_flush_leaves_the_link_working,
            cancelling::cancelling_a_send_that_has_just_ended_leaves_other_operations_alone,
            cancelling::a_claim_means_nothing_to_another_worker,
            credits::short_sends_need_no_receive_while_there_is_budget,
            credits::a_flood_stays_within_the_budget_and_arrives_in_order,
            credits::a_hundred_thousand_sends_are_received_in_reverse,
            credits::wait_returns_when_a_refused_try_send_may_succeed,
            ending::a_flush_waits_until_the_peer_has_what_came_before_it,
            ending::a_close_delivers_what_was_sent_and_refuses_the_rest,
            ending::a_close_declines_long_messages_that_nothing_matched,
            ending::crossed_closes_both_succeed_and_deliver,
            ending::dropping_a_worker_delivers_its_sends_and_closes,
            ending::dropping_a_worker_gives_up_on_a_peer_that_never_receives,
            ending::a_failed_peer_fails_its_own_operations_by_name_and_no_others,
            waking::workers_that_sleep_for_every_message_miss_none,
            waking::wait_reports_an_unwanted_message_once_and_then_times_out,
            waking::a_waker_ends_the_current_wait_or_the_next,
            waking::a_link_that_was_quiet_for_long_still_works,
            moving::a_worker_outlives_the_threads_that_drove_it,
            moving::a_worker_leaves_threads_that_stay_blocked,
        }
    };
}

/// A simulated link has no handshake and no descriptor.
macro_rules! promises_of_real_links {
    ($link:expr) => {
        tests! { $link;
            cancelling::a_send_stopped_before_there_is_a_link_never_arrives,
            waking::a_hosts_own_poll_sees_every_message,
            waking::a_hosts_own_poll_sees_deadlines_and_the_waker,
            waking::arm_never_says_to_sleep_on_what_it_has_just_received,
            connecting::crossed_connects_give_one_link_and_lose_nothing,
            connecting::a_peer_that_came_and_went_before_it_was_looked_up_is_still_heard,
            connecting::a_worker_whose_sends_never_wait_still_accepts_peers,
            connecting::a_directed_receive_makes_the_link,
            connecting::wait_returns_when_the_link_for_a_try_send_is_up,
            connecting::a_closed_peer_is_reached_again_by_a_new_handle,
            connecting::a_close_before_there_is_a_link_still_delivers,
        }
    };
}

/// The lab is slow under a hardship, so each gets the promises that it bears on most.
#[cfg(any(feature = "verbs", feature = "rdma-sys"))]
macro_rules! promises_under_any_hardship {
    ($link:expr) => {
        tests! { $link;
            sizes::the_eager_limit_can_be_set_to_either_extreme,
            sizes::a_try_send_takes_every_length_up_to_its_limit,
            sizes::a_try_send_needs_no_further_progress_from_its_sender,
            buffers::lists_of_no_parts_and_of_thousands_gather_and_scatter,
            matching::a_directed_receive_passes_over_other_peers,
            matching::counters_tell_what_crossed,
            cancelling::a_stopped_send_that_was_not_matched_is_withdrawn,
            cancelling::the_outcomes_of_cancelled_short_sends_tell_which_arrive,
            cancelling::cancelling_a_send_that_has_just_ended_leaves_other_operations_alone,
            ending::a_flush_waits_until_the_peer_has_what_came_before_it,
            ending::a_close_declines_long_messages_that_nothing_matched,
            ending::dropping_a_worker_delivers_its_sends_and_closes,
            connecting::a_close_before_there_is_a_link_still_delivers,
        }
    };
}

#[cfg(any(feature = "verbs", feature = "rdma-sys"))]
macro_rules! promises_under_loss {
    ($link:expr) => {
        tests! { $link;
            sizes::every_length_crosses_both_ways_at_once,
            sizes::truncation_keeps_the_front_and_reports_the_true_length,
            buffers::long_messages_are_copied_as_the_path_says,
            matching::order_holds_across_eager_rendezvous_and_try_sends,
            matching::a_synchronous_send_waits_for_its_receive_and_a_plain_one_does_not,
            cancelling::a_receive_cancelled_at_any_stage_leaves_its_message_in_place,
            cancelling::a_send_cancelled_at_any_stage_arrives_whole_or_not_at_all,
            ending::a_close_delivers_what_was_sent_and_refuses_the_rest,
            ending::crossed_closes_both_succeed_and_deliver,
            ending::a_failed_peer_fails_its_own_operations_by_name_and_no_others,
            waking::workers_that_sleep_for_every_message_miss_none,
            connecting::a_closed_peer_is_reached_again_by_a_new_handle,
        }
    };
}

macro_rules! conformance {
    ($name:ident, $link:expr, $($promises:ident),+) => {
        mod $name {
            use crate::rig::Link::*;
            $($promises!($link);)+
        }
    };
}

/// `scripts/test` knows these by their names: `verbs` at the start, and `in_lab` for those that
/// cannot run on a host's own adapter.
macro_rules! conformance_of_verbs {
    ($name:ident, $hardship:ident, $($promises:ident),+) => {
        #[cfg(any(feature = "verbs", feature = "rdma-sys"))]
        conformance!($name, Verbs(crate::hardship::Hardship::$hardship), $($promises),+);
    };
}

conformance!(shm, Shm, promises_of_every_link, promises_of_real_links);
conformance!(shm_streamed, ShmWithoutKernelCopy, promises_of_every_link, promises_of_real_links);
conformance!(uring, Uring, promises_of_every_link, promises_of_real_links);
conformance!(epoll, Epoll, promises_of_every_link, promises_of_real_links);
conformance!(simulated, Simulated, promises_of_every_link);
conformance_of_verbs!(verbs, None, promises_of_every_link, promises_of_real_links);
conformance_of_verbs!(
    verbs_in_lab_with_loss,
    PacketLoss,
    promises_under_any_hardship,
    promises_under_loss
);
conformance_of_verbs!(verbs_in_lab_with_64_kib, LittleLockedMemory, promises_under_any_hardship);
