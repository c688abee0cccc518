//! Which links are held to which promises of one-sided access.

macro_rules! accesses_on_every_link {
    ($link:expr) => {
        tests! { $link;
            counting::each_access_that_succeeds_is_counted_once,
            denials::a_range_outside_the_region_is_denied,
            denials::each_operation_needs_its_own_right_and_no_other,
            lists::scattered_pieces_land_in_their_places_and_nowhere_else,
            lists::one_bad_piece_fails_a_list_before_any_moves_or_notifies,
            lists::a_notification_comes_only_once_every_byte_has_landed,
            lists::a_flush_and_a_close_cover_the_notifications_of_earlier_lists,
            revoking::one_peer_is_shut_out_until_it_is_let_in_again,
            revoking::a_revoked_key_is_denied_and_the_bytes_come_back,
            reports::each_access_is_reported_once_and_after_it_has_taken_effect,
            ordering::a_flush_of_a_region_ends_once_its_writes_have_landed,
            revoking::a_key_that_is_revoked_abruptly_passes_on_at_once,
            tallies::a_tally_keeps_its_first_failure,
        }
    };
}

macro_rules! accesses_on_quick_links {
    ($link:expr) => {
        tests! { $link;
            arrays::numbers_are_updated_in_order_and_their_old_values_come_back,
            arrays::a_bad_array_atomic_changes_nothing,
            arrays::more_old_values_than_the_link_holds_all_come_back,
            reports::only_what_was_asked_for_and_immediate_data_are_reported,
            ordering::a_flush_of_a_region_holds_nothing_up_and_needs_one_progress_of_the_owner,
            revoking::a_dropped_write_fails_the_flush_of_its_own_region_alone,
            atomics::every_atomic_works_in_each_width_and_sign_fetching_or_not,
            atomics::more_fetches_than_may_be_in_flight_each_get_their_own_answer,
            copies::every_kind_of_buffer_is_put_and_got_and_comes_back_with_its_token,
            copies::every_length_is_put_and_got_without_touching_its_neighbours,
            copies::a_list_of_thousands_of_parts_is_put_in_order,
            copies::a_try_put_takes_every_length_up_to_its_limit,
            copies::a_refused_try_is_told_when_to_try_again,
            copies::blocking_calls_move_every_length,
            copies::both_ends_put_and_get_more_than_the_link_holds_at_once,
            denials::an_unknown_key_is_denied,
            denials::a_misaligned_word_is_denied,
            denials::alignment_is_that_of_the_owners_address,
            denials::a_region_of_no_bytes_takes_only_accesses_of_none,
            denials::tries_of_several_unknown_keys_in_turn_are_each_denied,
            interrupting::an_access_that_is_stopped_before_it_leaves_is_not_done,
            interrupting::answers_that_come_too_late_go_to_no_other_operation,
            interrupting::a_get_cancelled_at_any_stage_leaves_its_buffer_alone_afterwards,
            interrupting::a_put_that_is_cancelled_halfway_says_so_and_does_not_signal,
            interrupting::a_failed_target_fails_what_is_under_way_and_a_flush_of_all_once,
            interrupting::a_flush_of_all_reports_a_put_that_was_lost_before_it_began,
            interrupting::a_mapped_region_of_a_failed_peer_is_refused,
            interrupting::dropping_a_worker_delivers_its_puts_and_lets_go_of_the_region,
            lists::pieces_of_any_mixture_of_lengths_land,
            lists::a_list_that_is_stopped_halfway_lets_go_of_its_buffer_and_does_not_notify,
            ordering::a_close_by_either_end_delivers_accesses_that_have_yet_to_attach,
            ordering::a_fence_keeps_a_store_behind_a_frame,
            ordering::a_flush_ends_only_once_the_target_has_applied_all_before_it,
            ordering::a_flush_of_all_waits_for_each_peer_and_a_flush_of_one_for_that_one,
            ordering::a_flush_of_memory_does_not_wait_for_a_message_to_be_received,
            ordering::a_flush_of_all_takes_no_offence_at_a_peer_that_ended_with_nothing_owed,
            ordering::accesses_share_a_link_with_messages_calls_and_streams,
            replaying::fenced_accesses_act_as_on_an_array_of_bytes,
            revoking::a_region_that_is_watched_stays_a_region,
            revoking::each_access_that_races_with_a_revocation_is_done_before_it_or_denied,
            revoking::a_revocation_waits_for_the_peers_of_every_worker_even_if_cancelled,
            revoking::a_chosen_key_passes_to_a_new_region_only_after_its_revocation,
            revoking::dropping_a_region_revokes_it_through_a_worker_that_sleeps,
            revoking::a_peer_that_loses_its_link_is_shut_out_before_it_knows,
            revoking::a_revocation_outlasts_a_get_that_was_cancelled,
            revoking::a_revocation_does_not_wait_for_unmatched_messages,
            signals::whoever_sees_a_signal_sees_its_bytes,
            signals::only_a_put_signals,
            signals::a_worker_with_many_watches_misses_none_when_it_arms,
            signals::each_watch_ends_at_its_own_threshold_however_the_word_changes,
            signals::workers_that_sleep_for_every_signal_miss_none,
            signals::signals_are_not_lost_on_a_full_link,
            tallies::a_tally_counts_each_kind_of_access_and_makes_no_completion,
            tallies::a_freed_tally_is_refused_and_its_accesses_count_for_no_other,
        }
    };
}

macro_rules! accesses_on_quick_real_links {
    ($link:expr) => {
        tests! { $link;
            copies::tries_and_blocking_puts_need_no_further_progress_from_their_initiator,
            copies::an_access_makes_the_link,
            lists::a_list_takes_a_million_pieces_and_no_more,
            lists::a_short_access_and_a_message_pass_a_long_list,
            reports::an_owner_that_reads_no_reports_holds_its_peer_back_and_loses_none,
            sharing::threads_with_a_worker_each_share_a_region,
            sharing::regions_come_and_go_while_threads_use_them,
            sharing::a_loop_of_blocking_accesses_still_serves_other_peers,
            signals::a_signal_wakes_its_target_even_after_a_long_silence,
        }
    };
}

macro_rules! accesses_on_shm {
    ($link:expr) => {
        tests! { $link;
            copies::a_mapped_region_needs_nothing_of_its_owner,
        }
    };
}

macro_rules! accesses_on_tcp {
    ($link:expr) => {
        tests! { $link;
            sharing::one_word_stays_atomic_between_frames_stores_and_its_owner,
        }
    };
}
