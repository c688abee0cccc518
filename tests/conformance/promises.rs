//! Which links are held to which promises. One that is in no list is reported as dead code.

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
            nothing::empty_messages_fit_into_no_room_of_any_kind,
            nothing::empty_calls_and_stream_writes_cross,
            nothing::empty_accesses_of_any_kind_reach_the_very_end_of_a_region,
            nothing::a_symmetric_allocation_may_be_empty,
            buffers::every_kind_reaches_every_kind_and_comes_back_with_its_token,
            buffers::lists_of_no_parts_and_of_thousands_gather_and_scatter,
            buffers::a_received_buffer_can_be_posted_again_as_it_is,
            buffers::a_read_only_buffer_is_refused_and_uses_up_no_message,
            buffers::long_messages_are_copied_as_the_path_says,
            matching::channels_never_match_each_other,
            matching::a_message_passes_receives_for_others_and_takes_the_oldest_of_its_own,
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
            metrics::each_kind_of_message_is_counted_once_on_each_side,
            cancelling::a_stopped_receive_returns_its_buffer_and_takes_nothing,
            cancelling::only_a_receive_without_a_message_is_cancelled_as_unmatched,
            cancelling::a_stopped_send_that_was_not_matched_is_withdrawn,
            cancelling::a_claim_whose_send_was_cancelled_is_withdrawn,
            cancelling::cancelling_what_has_ended_changes_nothing,
            cancelling::a_receive_keeps_no_buffer_that_it_allocated_for_a_withdrawn_message,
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
            credits::a_hundred_thousand_sends_are_received_in_reverse_in_linear_time,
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
            delivery::an_active_try_send_takes_every_length_up_to_its_limit,
            destinations::claimed_payloads_are_received_later_in_any_order,
            active_ending::a_close_delivers_what_handlers_had_sent,
            active_ending::an_active_send_cancelled_at_any_stage_lands_whole_or_not_at_all,
            active_ending::a_failed_peer_fails_its_active_messages_and_calls,
            active_ending::a_failed_peer_ends_its_continuations,
            active_ending::dropping_a_worker_runs_its_continuations_and_frees_its_handlers,
            calls::requests_and_replies_of_any_length_cross,
            backpressure::a_caller_that_pauses_waits_and_holds_up_nothing_else,
            ending::an_acknowledged_send_waits_for_the_peers_worker_and_for_no_receive,
            model::a_stream_is_a_queue_of_bytes_each_way,
            flow::what_was_flushed_needs_no_further_progress_from_its_writer,
            waiting::bare_workers_that_sleep_for_every_byte_miss_none,
            waiting::whatever_makes_a_stream_ready_calls_its_waker_and_is_news,
            stream_ending::a_half_closed_stream_still_carries_the_other_way,
            stream_ending::a_close_delivers_queued_bytes_and_ends_the_streams,
            stream_ending::crossed_closes_with_full_buffers_both_end,
            stream_ending::dropping_a_worker_delivers_queued_bytes,
            stream_ending::a_failed_peer_ends_its_streams_after_the_bytes_that_had_arrived,
        }
    };
}

/// These depend little on the link, or would take long in the lab, so verbs goes without them.
macro_rules! promises_of_quick_links {
    ($link:expr) => {
        tests! { $link;
            delivery::handlers_run_in_the_order_sent_whatever_the_form,
            delivery::short_payloads_are_in_place_whatever_the_settings,
            delivery::an_active_message_of_every_length_arrives,
            delivery::a_header_of_every_length_arrives_with_a_payload_on_either_side_of_the_limit,
            delivery::what_is_past_a_limit_is_refused_and_never_arrives,
            delivery::active_and_tagged_messages_never_meet,
            delivery::handlers_run_while_unwanted_messages_have_spent_the_budget,
            delivery::a_worker_sends_active_messages_and_calls_to_itself,
            destinations::a_long_payload_that_is_not_taken_is_declined,
            destinations::a_destination_that_is_too_small_keeps_the_front,
            destinations::a_payload_of_every_kind_lands_in_the_buffer_that_its_handler_chose,
            destinations::a_read_only_destination_is_refused_and_leaves_no_sender_waiting,
            destinations::a_cancelled_receive_of_a_claimed_payload_leaves_the_claim_good,
            destinations::a_long_payload_is_taken_only_once,
            destinations::payloads_that_are_declined_or_claimed_use_nothing_up,
            handlers::a_handler_can_be_replaced_and_removed,
            handlers::a_continuation_outlives_its_handler,
            handlers::an_unknown_id_is_counted_and_harms_nothing,
            handlers::a_handler_that_panics_loses_only_that_message,
            handlers::what_a_handler_began_before_it_panicked_goes_on,
            handlers::a_continuation_that_panics_harms_nothing,
            handlers::handlers_run_during_blocking_calls,
            handlers::a_handler_that_ran_is_news_once,
            responding::a_handler_sends_every_kind_of_payload_back,
            responding::a_handler_forwards_to_a_third_peer_and_to_its_own_worker,
            responding::a_handler_that_keeps_sending_to_itself_starves_nothing,
            responding::handlers_on_both_sides_send_more_than_the_link_holds_in_order,
            responding::handlers_that_answer_each_other_keep_many_rallies_going,
            responding::what_a_handler_sends_keeps_its_place_among_the_workers_own_sends,
            responding::a_handlers_bad_sends_are_refused,
            active_ending::a_flush_covers_active_messages,
            active_ending::a_close_delivers_active_messages_and_refuses_the_rest,
            active_ending::dropping_a_worker_delivers_its_active_messages,
            active_ending::a_stopped_active_send_is_withdrawn_from_its_claim,
            active_ending::the_outcomes_of_cancelled_short_active_sends_tell_which_run,
            calls::only_a_call_has_a_caller,
            backpressure::more_calls_than_there_is_credit_for_wait_at_their_caller,
            backpressure::both_sides_flood_each_other_with_calls_and_flushes,
            backpressure::a_caller_that_pauses_is_promised_few_replies,
            backpressure::replies_may_all_wait_for_the_last_call,
            backpressure::calls_nest_under_a_flood,
            backpressure::a_flush_and_a_close_come_after_deferred_handlers,
            backpressure::the_deferred_handlers_of_a_peer_that_failed_still_run,
            backpressure::a_deferred_message_can_be_withdrawn,
            calls::deferred_replies_find_their_calls_in_any_order,
            calls::many_calls_are_in_flight_both_ways_at_once,
            calls::replies_go_to_the_peer_that_called,
            calls::a_reply_may_come_before_its_long_request_is_taken,
            calls::a_reply_counts_though_its_long_request_was_not_taken,
            unanswered::a_stopped_call_returns_its_payload_and_its_late_reply_is_discarded,
            unanswered::a_call_is_declined_whatever_keeps_its_handler_from_replying,
            unanswered::a_call_whose_continuation_panics_is_declined,
            unanswered::a_call_to_a_worker_that_is_being_dropped_says_that_it_closed,
            unanswered::a_call_ends_at_its_deadline_and_not_before,
            unanswered::a_call_cancelled_at_any_stage_ends_with_its_reply_or_its_payload,
            unanswered::second_replies_are_discarded_and_use_nothing_up,
            unanswered::a_close_from_either_side_ends_the_calls_that_wait,
            unanswered::a_reply_just_before_a_close_still_arrives,
            opening::a_port_is_in_use_until_its_listener_is_dropped,
            opening::a_stream_reaches_the_listener_on_its_port_and_knows_its_peer,
            opening::streams_opened_from_both_sides_at_once_stay_apart,
            opening::a_stream_that_ended_before_it_was_accepted_is_still_read,
            opening::a_full_backlog_refuses_until_a_stream_is_accepted,
            opening::a_dropped_listener_ends_its_backlog_and_its_accepts,
            opening::a_dropped_accept_loses_no_stream,
            opening::an_open_dropped_at_any_stage_leaves_no_live_stream,
            opening::an_open_that_meets_a_close_at_any_stage_ends_and_so_does_the_close,
            opening::an_open_fails_with_its_peer,
            opening::a_stream_opens_though_either_end_has_no_descriptor_left,
            opening::an_open_whose_wait_timed_out_goes_on,
            opening::thousands_of_streams_leave_nothing_behind,
            model::the_ends_of_a_stream_need_not_agree_on_its_buffer,
            flow::a_stream_that_nobody_reads_queues_a_bounded_amount,
            flow::a_stream_carries_many_times_its_buffer_each_way,
            flow::the_largest_buffer_takes_a_long_write_at_once,
            flow::a_stalled_reader_holds_up_neither_other_streams_nor_messages,
            flow::a_stream_that_never_pauses_starves_no_other,
            flow::streams_flow_while_unwanted_messages_have_spent_the_budget,
            flow::a_worker_streams_to_itself,
            waiting::streams_and_calls_that_were_quiet_for_long_still_work,
            waiting::a_waker_that_panics_harms_nothing,
            waiting::timeouts_end_reads_and_writes_and_lose_nothing,
            stream_ending::shutting_the_reading_half_fails_the_peers_writes_alone,
            stream_ending::the_last_clone_to_be_dropped_ends_a_stream_after_its_queued_bytes,
            stream_ending::a_close_delivers_to_a_reader_that_is_behind,
            stream_ending::an_abort_resets_one_stream_and_spares_the_link,
            stream_ending::an_abort_waits_for_no_reader_and_lost_bytes_are_no_clean_end,
            stream_ending::a_close_resets_streams_that_were_being_written_or_not_yet_accepted,
            stream_ending::a_writer_that_gives_up_on_an_ended_link_leaves_no_clean_end,
            stream_ending::what_outlives_its_worker_fails_and_never_waits,
        }
    };
}

/// One link is enough for these, and only a simulated one can be fed frames.
macro_rules! promises_of_the_simulated_link {
    ($link:expr) => {
        tests! { $link;
            responding::what_handlers_queue_for_a_stalled_peer_is_bounded,
            responding::long_sends_count_in_full_and_never_keep_a_reply_out,
            malformed::a_peers_bad_stream_frames_end_its_own_streams_and_no_others,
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
            credits::departed_peers_messages_hold_new_senders_back_and_are_all_kept,
            connecting::wait_returns_when_the_link_for_a_try_send_is_up,
            connecting::a_closed_peer_is_reached_again_by_a_new_handle,
            connecting::a_close_before_there_is_a_link_still_delivers,
            delivery::active_messages_and_calls_make_the_link,
            opening::the_streams_of_an_old_link_do_not_touch_those_of_a_new_one,
            stream_ending::a_reader_that_was_busy_gets_what_a_worker_flushed_before_it_went,
            opening::an_open_makes_the_link_or_says_that_it_cannot,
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
            delivery::an_active_try_send_takes_every_length_up_to_its_limit,
            stream_ending::a_half_closed_stream_still_carries_the_other_way,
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
            stream_ending::a_close_delivers_queued_bytes_and_ends_the_streams,
        }
    };
}
