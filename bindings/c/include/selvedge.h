/*
 * Selvedge: messages, streams, one-sided memory and collectives over shared memory, RDMA and TCP.
 *
 * Generated from bindings/c/src. To refresh it: UPDATE_HEADER=1 cargo test -p selvedge-c header::
 *
 * Results    A function that returns int gives a negative SELVEDGE_ERROR_* code if it fails, and
 *            then selvedge_last_error() says why. Otherwise it gives SELVEDGE_OK, unless its
 *            comment names another result.
 * Pointers   NULL is refused, except for options, for an argument that is called optional, for
 *            data of length 0, and by the *_free functions, which then do nothing. Any other
 *            pointer must be valid. Text ends in a zero byte.
 * Options    Zero the struct, set its `size` to its sizeof, and set the fields that you need.
 *            NULL, or a struct that is all zero, gives the defaults. It is read only during the
 *            call. A field or flag that this library does not know must be zero.
 * Answers    A pointer to a struct that the library fills is followed by that struct's sizeof.
 *            Fields that this library does not know are set to zero.
 * Times      Nanoseconds from now. SELVEDGE_FOREVER sets no limit, and a negative time has run out.
 *            As an argument, 0 does not wait. In options, 0 is unset, and so sets no limit.
 * Requests   A function with a `token` and a `request` starts an operation, and stores its name in
 *            the optional `request`. If it returns SELVEDGE_OK, there will be exactly one
 *            completion, with that token. Until you take it or free the worker, keep the
 *            operation's data valid, do not change what it sends, and do not touch what it
 *            receives into. If it fails, nothing was started. A tally can stand in for the
 *            completion of a put, a get or an atomic.
 * Threads    One thread at a time may use a worker. Any number may use a context, a waker, a
 *            region, a job or a team.
 * Callbacks  They must return: no longjmp, exception or thread cancellation may leave the library.
 *            They must not free an object that the call which runs them was given.
 */

#ifndef SELVEDGE_H
#define SELVEDGE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// This header's version.
#define SELVEDGE_VERSION "0.1.0"

// The same, as major * 1000000 + minor * 1000 + patch.
#define SELVEDGE_VERSION_NUMBER 1000

// A time that sets no limit.
#define SELVEDGE_FOREVER INT64_MAX

// The most pieces in one list.
#define SELVEDGE_MAX_PIECES 1048576

// Success.
#define SELVEDGE_OK 0

// The call cannot go on without waiting. Drive the worker, and try again.
#define SELVEDGE_ERROR_WOULD_BLOCK (-1)

// The message was longer than the room for it. The status has its true length.
#define SELVEDGE_ERROR_TRUNCATED (-2)

// The operation was cancelled. The status's `outcome` says how far it got.
#define SELVEDGE_ERROR_CANCELLED (-3)

// The time ran out. The status's `outcome` says how far the operation got.
#define SELVEDGE_ERROR_TIMED_OUT (-4)

// The sender cancelled the message after it was matched or claimed.
#define SELVEDGE_ERROR_WITHDRAWN (-5)

// The peer closed the link or the stream in good order.
#define SELVEDGE_ERROR_PEER_CLOSED (-6)

// The peer died, could no longer be reached, or broke the protocol.
#define SELVEDGE_ERROR_PEER_FAILED (-7)

// No link to the peer could be made, or nothing is bound to a stream's port.
#define SELVEDGE_ERROR_UNREACHABLE (-8)

// The peer answered, but turned this side away.
#define SELVEDGE_ERROR_REFUSED (-9)

// An argument cannot be used.
#define SELVEDGE_ERROR_INVALID_INPUT (-10)

// A setting has a name or a value that cannot be used.
#define SELVEDGE_ERROR_INVALID_SETTING (-11)

// Memory could not be allocated.
#define SELVEDGE_ERROR_OUT_OF_MEMORY (-12)

// The operating system refused something else that was needed.
#define SELVEDGE_ERROR_SYSTEM (-13)

// No handler took the active message's payload, or none replied to the call.
#define SELVEDGE_ERROR_DECLINED (-14)

// The object is in another call, as a worker is while its handlers run.
#define SELVEDGE_ERROR_IN_USE (-15)

// A fault in the library. A worker that gives this can only be freed.
#define SELVEDGE_ERROR_INTERNAL (-16)

// A one-sided operation has a key, a range or an alignment that is wrong, or lacks the right.
#define SELVEDGE_ERROR_DENIED (-17)

// This side closed the link, shut the stream, or freed the listener or the worker.
#define SELVEDGE_ERROR_CLOSED (-18)

// The stream was cut short: its other end aborted it, never accepted it, or left in mid-write.
// Later releases may add codes below this one.
#define SELVEDGE_ERROR_RESET (-19)

// The length of an address's `short_bytes`.
#define SELVEDGE_SHORT_ADDRESS_LEN 64

// An event: a link to the peer is up, whichever side dialled.
#define SELVEDGE_EVENT_ARRIVED 1

// An event: the link was closed in good order. Messages that had arrived can still be received.
#define SELVEDGE_EVENT_CLOSED 2

// An event: the peer died or could not be reached. Messages that had arrived can be received.
#define SELVEDGE_EVENT_FAILED 3

// An event: a lane or a queue pair was lost, and the link has gone on without it.
#define SELVEDGE_EVENT_FAILOVER 4

// The highest channel that a program may use.
#define SELVEDGE_MAX_CHANNEL 65279

// The most bytes that a try-send takes, an active message's header included.
#define SELVEDGE_MAX_TRY_SEND 16384

// The longest header of an active message.
#define SELVEDGE_MAX_HEADER 8192

// A flag: `data` is an array of `len` struct iovec, to gather from or scatter into. The array is
// copied during the call. Only functions that start a request for a message, selvedge_put and
// selvedge_responder_receive take it.
#define SELVEDGE_FLAG_LIST 1

// A flag: the message or access has immediate data. Options need it only for a value of 0.
#define SELVEDGE_FLAG_IMMEDIATE 2

// A flag: the send completes only once a receive has taken the message.
#define SELVEDGE_FLAG_SYNCHRONOUS 4

// A flag: more is coming, so a try-send or try-put may wait in a batch until the next progress.
#define SELVEDGE_FLAG_MORE 8

// A flag: the send completes only once its message no longer depends on this process or on the
// network. It waits for no receive. On a put or an atomic it says that a flush will follow, which
// then needs no further progress of the peer.
#define SELVEDGE_FLAG_ACKNOWLEDGED 32

// As a receive's `ignore`, matches any tag.
#define SELVEDGE_IGNORE_ALL UINT64_MAX

// An outcome: the operation took effect. A truncated receive has used up its message.
#define SELVEDGE_OUTCOME_DONE 0

// An outcome: it had no effect. No receive gets the message, or the receive used up none.
#define SELVEDGE_OUTCOME_NOT_DONE 1

// An outcome: the peer may or may not have the message. If it has, it has all of it.
#define SELVEDGE_OUTCOME_UNKNOWN 2

// For selvedge_stream_shutdown: the peer's writes fail from now on.
#define SELVEDGE_SHUT_READ 1

// For selvedge_stream_shutdown: the peer reads what was queued, and then the end.
#define SELVEDGE_SHUT_WRITE 2

// A right: peers may get.
#define SELVEDGE_RIGHT_READ 1

// A right: peers may put, with or without a signal.
#define SELVEDGE_RIGHT_WRITE 2

// A right: peers may use atomics, fetching or not.
#define SELVEDGE_RIGHT_ATOMIC 4

// These three rights. One that a later release adds will not be among them.
#define SELVEDGE_RIGHT_ALL 7

// A region's flag: the RDMA adapter performs the 64-bit adds and compare-and-swaps of peers on
// verbs. Those are then atomic only with each other, so nothing else may update the same words
// meanwhile.
#define SELVEDGE_FLAG_ADAPTER_ATOMICS 16

// The most bytes of a region that one array atomic updates.
#define SELVEDGE_MAX_ARRAY_BYTES 4096

// What a grid gives for a place that has no rank.
#define SELVEDGE_NO_RANK (size_t)UINT64_MAX

// Owns memory that the library allocated. Any thread may free it, even after its context.
typedef struct selvedge_buffer_t selvedge_buffer_t;

// The settings, topology, RDMA adapters and buffer allocator that a process's threads share.
typedef struct selvedge_context_t selvedge_context_t;

// Coordinates for each of a job's ranks.
typedef struct selvedge_grid_t selvedge_grid_t;

// This process's rank, and the address of one worker for each rank.
typedef struct selvedge_job_t selvedge_job_t;

// A worker's port, at which streams wait to be accepted. Any number of threads may use it.
typedef struct selvedge_listener_t selvedge_listener_t;

// A core that is reserved for a thread.
typedef struct selvedge_placement_t selvedge_placement_t;

// Memory that peers may use through its key, by way of any of the context's workers.
//
// A peer with the right may change it at any moment. The CPU's atomic operations on an aligned
// word of it are atomic with those of peers, unless it has SELVEDGE_FLAG_ADAPTER_ATOMICS.
typedef struct selvedge_region_t selvedge_region_t;

// Keeps memory of the program's registered. Any thread may free it, even after its context.
typedef struct selvedge_registration_t selvedge_registration_t;

// All that a callback can do with its worker, until it returns. Its sends copy data of any length,
// never wait, and have no completion.
typedef struct selvedge_responder_t selvedge_responder_t;

// An ordered stream of bytes each way. Any thread may use it, and once it is open, one may read
// while another writes. It may outlive its worker, and then gives errors.
typedef struct selvedge_stream_t selvedge_stream_t;

// Ranks that run collectives together: a whole job, or some of it.
//
// Its collectives are operations of the worker that it was made with. Every member must start the
// same ones in the same order. If ranks disagree about one, it fails on all of them, and the team
// can still be used. A rank that dies, leaves, cancels or times out breaks the team: every
// collective that needs it fails with an error that names it, and so do all later ones.
typedef struct selvedge_team_t selvedge_team_t;

// Ends one worker's waits from any thread. It may outlive the worker.
typedef struct selvedge_waker_t selvedge_waker_t;

// One thread's end of the network. It can move between threads, but not be shared by them.
//
// Nothing happens, accepting peers included, unless it is driven: by selvedge_progress,
// selvedge_wait or a blocking call.
typedef struct selvedge_worker_t selvedge_worker_t;

// A worker's handle for one remote worker, whichever of the two dialled. It needs no freeing, and
// means nothing to another worker. Once the peer has ended, it gives errors for good.
typedef uint64_t selvedge_peer_t;

// Names a region to its owner's workers, and is all that a peer needs in order to use it.
// It is a secret. Send it as any other number.
typedef uint64_t selvedge_remote_key_t;

// One run of bytes in a list of puts or gets. It never grows.
typedef struct selvedge_piece_t {
    // Where it starts in this process.
    void *data;
    // Where it starts in the region.
    uint64_t offset;
    // Its length in bytes.
    size_t len;
} selvedge_piece_t;

// A tagged message that a list's target gets only once every byte has landed.
typedef struct selvedge_notification_t {
    // The size of this struct.
    size_t size;
    // Its tag.
    uint64_t tag;
    // Its channel, up to SELVEDGE_MAX_CHANNEL.
    uint32_t channel;
    // It must be 0.
    uint32_t reserved;
    // Its payload, which is copied during the call. Optional.
    const void *data;
    // The payload's length.
    size_t len;
} selvedge_notification_t;

// One of a worker's counters of finished puts, gets and atomics. It is never 0.
typedef uint64_t selvedge_tally_t;

// How a put, a get or an atomic is done.
typedef struct selvedge_access_options_t {
    // The size of this struct.
    size_t size;
    // Any of SELVEDGE_FLAG_MORE, SELVEDGE_FLAG_IMMEDIATE, SELVEDGE_FLAG_ACKNOWLEDGED and, for
    // selvedge_put, SELVEDGE_FLAG_LIST.
    uint32_t flags;
    // It must be 0.
    uint32_t reserved;
    // Unless it is 0, the access gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    int64_t timeout_ns;
    // Unless it is 0, this tally counts the access, which then has no completion and ignores its
    // token. Only selvedge_put, selvedge_get, their lists, selvedge_atomic and
    // selvedge_array_atomic take one, and they fail if the
    // worker has no such tally. The request then serves only to cancel the access or to limit its
    // time: selvedge_wait_for gives SELVEDGE_ERROR_INVALID_INPUT for it.
    selvedge_tally_t tally;
    // Where a put's signal goes: an aligned uint64_t in the same region.
    uint64_t signal_offset;
    // Unless it is 0, a put then adds this to that word, atomically, and wakes the peer if it
    // watches the word. Whoever sees the sum sees the put's bytes. Other accesses ignore it.
    uint64_t signal_add;
    // If it is not 0, or with SELVEDGE_FLAG_IMMEDIATE, the peer gets this from
    // selvedge_next_accessed once the access has taken effect.
    uint64_t immediate;
} selvedge_access_options_t;

// Names an operation until its completion has been taken. It needs no freeing.
typedef uint64_t selvedge_request_t;

// A context's settings. Each list has items such as "eager_max=64KiB", and ends with NULL.
// A name is that of a SELVEDGE_* variable, with or without the prefix and in any letter case.
typedef struct selvedge_context_options_t {
    // The size of this struct.
    size_t size;
    // The program's tuning, which the environment overrides. Optional.
    const char *const *set;
    // Settings that override the environment. Optional.
    const char *const *force;
} selvedge_context_options_t;

// One setting. Its texts last as long as the context.
typedef struct selvedge_setting_t {
    // The name of its variable, such as "SELVEDGE_SPIN".
    const char *name;
    // The value as it was given, "(hidden)" for a secret, and "" if there is none.
    const char *value;
    // Who gave the value: "default", "program", "environment" or "forced". Later releases may add
    // others.
    const char *origin;
    // What the setting does.
    const char *help;
} selvedge_setting_t;

// Whether this process can use a transport. Its texts last as long as the context.
typedef struct selvedge_transport_info_t {
    // Its name in the settings, such as "shm".
    const char *name;
    // NULL if it can be used, and otherwise the reason and the remedy.
    const char *unusable;
} selvedge_transport_info_t;

// Where a thread runs, and why.
typedef struct selvedge_placement_info_t {
    // The operating system's number for the CPU, or -1 if the thread is not pinned.
    int32_t cpu;
    // The NUMA node that the thread's memory comes from, or -1.
    int32_t numa_node;
    // Why there, or why it is not pinned. It lasts as long as the placement.
    const char *reason;
} selvedge_placement_info_t;

// What a peer needs in order to reach a worker, in three forms, which last as long as the worker.
// Treat it as a password: whoever has it can connect to every worker of the same context.
typedef struct selvedge_address_t {
    // The whole address.
    const void *bytes;
    // Its length, which varies.
    size_t len;
    // The address in SELVEDGE_SHORT_ADDRESS_LEN bytes, with the best IP addresses that fit.
    const void *short_bytes;
    // The whole address as one word of text.
    const char *text;
} selvedge_address_t;

// A change in a peer's state.
typedef struct selvedge_event_t {
    // A SELVEDGE_EVENT_* value. Ignore those that you do not know.
    int32_t kind;
    // The code of a failure, and otherwise SELVEDGE_OK.
    int32_t error;
    // The peer that changed.
    selvedge_peer_t peer;
    // The cause of a failure or a failover, and otherwise NULL. It lasts until the worker's next
    // selvedge_next_event.
    const char *message;
} selvedge_event_t;

// How a peer is reached, and why. Its texts last until the worker's next selvedge_path.
typedef struct selvedge_path_t {
    // One line with the peer, the transport, and the reason for each better way that is not used.
    const char *text;
    // The peer as errors name it: its identity, host and process.
    const char *peer_name;
    // The transport on this side: "shm", "verbs", "uring", "epoll" or "local". Later releases may
    // add others.
    const char *transport;
    // On verbs, this side's port and address, and otherwise NULL.
    const char *adapter;
    // The longest message that travels without waiting for its receive.
    size_t eager_max;
    // How the longest messages travel from ordinary memory. For people, not for parsing.
    const char *plain_method;
    // How they travel from the memory of selvedge_buffer_new.
    const char *shared_method;
} selvedge_path_t;

// The messages that have crossed a peer's link. selvedge_metrics_t also has streams and accesses.
typedef struct selvedge_counters_t {
    // Messages put on the link, eager and rendezvous.
    uint64_t messages_sent;
    // The sum of their lengths.
    uint64_t bytes_sent;
    // Those of them that went by rendezvous.
    uint64_t rendezvous_sent;
    // Those that were short enough to go eagerly, but found no credit.
    uint64_t sent_without_credit;
    // Messages that have arrived, whether or not a receive has taken them.
    uint64_t messages_received;
    // The sum of their lengths.
    uint64_t bytes_received;
    // Those of them that came by rendezvous.
    uint64_t rendezvous_received;
    // Those that were copied, or read by RDMA, straight from the sender's buffer.
    uint64_t received_directly;
    // Messages that arrived before any receive wanted them.
    uint64_t arrived_unmatched;
    // Active messages that found no handler.
    uint64_t unhandled;
} selvedge_counters_t;

// The operations of one kind. Bytes are payload, and count in the direction in which they travel.
typedef struct selvedge_traffic_t {
    // Operations that this side began.
    uint64_t sent;
    // Operations that the peer began.
    uint64_t received;
    // Bytes that went to the peer.
    uint64_t bytes_sent;
    // Bytes that came from it. A get is sent, and its bytes are received.
    uint64_t bytes_received;
} selvedge_traffic_t;

// What a worker has done with one peer, or with all. No figure ever goes down. An access counts at
// its target only if it comes in frames, and then once for each frame.
typedef struct selvedge_metrics_t {
    // Tagged messages.
    selvedge_traffic_t tagged;
    // Active messages that want no reply.
    selvedge_traffic_t active;
    // Those that want one.
    selvedge_traffic_t calls;
    // The answers to calls, refusals included.
    selvedge_traffic_t replies;
    // The program's writes to streams, and its reads from them.
    selvedge_traffic_t streams;
    // Puts.
    selvedge_traffic_t puts;
    // Gets.
    selvedge_traffic_t gets;
    // Atomics, on words and arrays.
    selvedge_traffic_t atomics;
    // Lists of puts or gets.
    selvedge_traffic_t lists;
    // The messages that collectives are made of.
    selvedge_traffic_t collectives;
    // Failed operations by their codes, as in errors[-SELVEDGE_ERROR_TIMED_OUT]. errors[0] is the sum.
    uint64_t errors[32];
    // Streams that this side opened.
    uint64_t streams_opened;
    // Streams that the peer opened.
    uint64_t streams_accepted;
    // How often sending stopped for lack of credit.
    uint64_t credit_stalls;
    // For how many nanoseconds in all.
    uint64_t credit_wait_ns;
    // Short messages that went by rendezvous, since the peer had no more credit to give.
    uint64_t sent_without_credit;
    // Messages that arrived before any receive wanted them.
    uint64_t unexpected;
    // Active messages and calls that found no handler.
    uint64_t unhandled;
    // How often a link went on after losing a lane or a queue pair.
    uint64_t failovers;
    // Nanoseconds since the worker was made. This and the rest are 0 for one peer.
    uint64_t uptime_ns;
    // Links that have come up, whichever side dialled.
    uint64_t peers_arrived;
    // Peers that have died or could not be reached.
    uint64_t peers_failed;
    // Collectives that have succeeded on this rank.
    uint64_t collectives_completed;
} selvedge_metrics_t;

// How a tagged message is labelled and sent.
typedef struct selvedge_send_options_t {
    // The size of this struct.
    size_t size;
    // Any of SELVEDGE_FLAG_LIST, SELVEDGE_FLAG_IMMEDIATE, SELVEDGE_FLAG_SYNCHRONOUS,
    // SELVEDGE_FLAG_ACKNOWLEDGED and SELVEDGE_FLAG_MORE.
    uint32_t flags;
    // The channel, up to SELVEDGE_MAX_CHANNEL. No receive matches across channels.
    uint32_t channel;
    // Unless it is 0, the send gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    int64_t timeout_ns;
    // 64 bits that take no part in matching, and that even a probe can see.
    uint64_t immediate;
} selvedge_send_options_t;

// Names a message that was set aside, for the options of one receive. It is never 0.
// To discard the message, receive it into no room.
typedef uint64_t selvedge_claim_t;

// Which message a receive or a probe wants, beyond its peer and tag.
typedef struct selvedge_receive_options_t {
    // The size of this struct.
    size_t size;
    // SELVEDGE_FLAG_LIST, or 0.
    uint32_t flags;
    // The channel to look on.
    uint32_t channel;
    // Unless it is 0, the receive gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    int64_t timeout_ns;
    // The bits of the tag that are left out of the comparison.
    uint64_t ignore;
    // Unless it is 0, the receive takes this claim's message, whatever the peer, tag and channel.
    selvedge_claim_t claim;
} selvedge_receive_options_t;

// How an operation ended, and the message that it sent, received or found.
//
// A completion's `data` and `message` are on loan until the function that gave them,
// selvedge_next_completions or selvedge_wait_for, is next called on the worker. A blocking call's
// `message` is selvedge_last_error(). Fields that do not apply are zero.
typedef struct selvedge_status_t {
    // A completion's request, and otherwise SELVEDGE_NO_REQUEST.
    selvedge_request_t request;
    // The token that the operation was started with.
    uint64_t token;
    // SELVEDGE_OK, or the code of the failure.
    int32_t error;
    // How much of the operation took effect: a SELVEDGE_OUTCOME_* value. Later releases may add
    // others.
    int32_t outcome;
    // The other end, or SELVEDGE_ANY_PEER if a failure names none.
    selvedge_peer_t peer;
    // The tag as sent, ignored bits included.
    uint64_t tag;
    // The length as sent, in bytes, even if the message was truncated. For a call, the reply's.
    size_t len;
    // The immediate data, if `flags` says that there is any. For a fetch, the word's old bits.
    uint64_t immediate;
    // SELVEDGE_FLAG_IMMEDIATE, or 0. Ignore bits that you do not know.
    uint32_t flags;
    // The message's channel.
    uint32_t channel;
    // The `len` bytes of a selvedge_receive_alloc or of a call's reply, and NULL if there are
    // none. selvedge_buffer_keep makes them last, as they must if a request is to send them.
    void *data;
    // The cause and remedy of a failure, and otherwise NULL.
    const char *message;
} selvedge_status_t;

// An active message, as its handler sees it. It and its bytes last until the handler returns.
// The bytes may have any alignment.
typedef struct selvedge_active_message_t {
    // The size of this struct in the library. Fields that lie past it are not there.
    size_t size;
    // The sender.
    selvedge_peer_t peer;
    // The handler's id.
    uint32_t id;
    // Zero for now. Ignore bits that you do not know.
    uint32_t flags;
    // The header.
    const void *header;
    // Its length.
    size_t header_len;
    // The payload, or NULL if it is still with the sender: then receive or claim it, or it is
    // declined. It is never NULL if header and payload are within SELVEDGE_MAX_TRY_SEND.
    const void *data;
    // The payload's length, wherever it is.
    size_t len;
} selvedge_active_message_t;

// Handles an active message, inside whichever call is driving the worker.
//
// Messages from one peer are handled in the order sent. Calls on the worker itself give
// SELVEDGE_ERROR_IN_USE until it returns; `responder` has what a handler can do.
typedef void (*selvedge_handler_t)(selvedge_responder_t *responder,
                                   const selvedge_active_message_t *message,
                                   void *argument);

// How an active message is sent.
typedef struct selvedge_active_options_t {
    // The size of this struct.
    size_t size;
    // Any of SELVEDGE_FLAG_LIST and SELVEDGE_FLAG_MORE.
    uint32_t flags;
    // It must be 0.
    uint32_t reserved;
    // Unless it is 0, the send or call gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    int64_t timeout_ns;
    // Bytes that the handler always sees in place. They are copied during the call. Optional.
    const void *header;
    // Their length, up to SELVEDGE_MAX_HEADER.
    size_t header_len;
} selvedge_active_options_t;

// Names a call that awaits its reply. Copy it freely; it needs no freeing.
typedef struct selvedge_caller_t {
    // Its meaning is the library's own.
    uint64_t bits[2];
} selvedge_caller_t;

// Hears how a selvedge_responder_receive ended. The rules for a handler apply, and `status` lasts
// until it returns. Fields that lie past `status_size` are not there.
typedef void (*selvedge_received_t)(selvedge_responder_t *responder,
                                    const selvedge_status_t *status,
                                    size_t status_size,
                                    void *argument);

// The state of an open stream.
typedef struct selvedge_stream_info_t {
    // The other end.
    selvedge_peer_t peer;
    // How many bytes can be read at once.
    size_t available;
    // The port that the stream was opened to.
    uint32_t port;
    // Zero for now. Ignore bits that you do not know.
    uint32_t flags;
} selvedge_stream_info_t;

// How a region is made.
typedef struct selvedge_region_options_t {
    // The size of this struct.
    size_t size;
    // Unless it is 0, the region has this key and not a random one. Any peer that can guess it can
    // use the region. In a symmetric allocation, rank `r` gets this number plus `r`.
    selvedge_remote_key_t key;
    // SELVEDGE_FLAG_ADAPTER_ATOMICS, or 0.
    uint32_t flags;
    // It must be 0.
    uint32_t reserved;
} selvedge_region_options_t;

// Where a region is, and what peers know it by.
typedef struct selvedge_region_info_t {
    // Its first byte. An allocated region is not mapped in a forked child.
    void *data;
    // Its length in bytes.
    size_t len;
    // Its key.
    selvedge_remote_key_t key;
} selvedge_region_info_t;

// What to compute: one SELVEDGE_OP_* and one SELVEDGE_TYPE_*, joined with `|`.
// Atomics take the integers of 32 and 64 bits, array atomics all but the floats of 16 bits, and
// reductions any type.
typedef uint32_t selvedge_op_t;

// One or more like accesses of a peer's, which have taken effect on a region here.
typedef struct selvedge_accessed_t {
    // Whose they were.
    selvedge_peer_t peer;
    // That of the region, which may have been revoked since.
    selvedge_remote_key_t key;
    // What they did, as SELVEDGE_RIGHT_* joined with `|`.
    uint32_t effects;
    // SELVEDGE_FLAG_IMMEDIATE if it is one access with immediate data, and otherwise 0.
    uint32_t flags;
    // How many they were. A list counts as one.
    uint64_t count;
    // The sum of their lengths in the region.
    uint64_t len;
    // The immediate data, or 0.
    uint64_t immediate;
} selvedge_accessed_t;

// No real peer. In a receive or a probe it stands for any, and in a status for none.
#define SELVEDGE_ANY_PEER UINT64_MAX

// No real request.
#define SELVEDGE_NO_REQUEST UINT64_MAX

// The sum, which for an atomic is an add. Integers wrap round.
#define SELVEDGE_OP_SUM 1

// The lesser. In a reduction of floats a NaN wins, and negative zero is less than zero.
#define SELVEDGE_OP_MIN 2

// The greater, in the same way.
#define SELVEDGE_OP_MAX 3

// Bitwise and, for integers.
#define SELVEDGE_OP_AND 4

// Bitwise or, for integers.
#define SELVEDGE_OP_OR 5

// Bitwise exclusive or, for integers.
#define SELVEDGE_OP_XOR 6

// Stores the operand. Only for an atomic.
#define SELVEDGE_OP_SWAP 7

// Stores the operand if the word is `expected`. Only for an atomic.
#define SELVEDGE_OP_COMPARE_SWAP 8

// The product. Only for a reduction or an array atomic.
#define SELVEDGE_OP_PRODUCT 9

// Leaves the number alone. This and the nine below are only for an array atomic.
#define SELVEDGE_OP_LOAD 10

// One if neither is zero, and otherwise zero.
#define SELVEDGE_OP_LOGICAL_AND 11

// One unless both are zero.
#define SELVEDGE_OP_LOGICAL_OR 12

// One if just one of them is zero.
#define SELVEDGE_OP_LOGICAL_XOR 13

// Stores the operand if the number differs from its comparand.
#define SELVEDGE_OP_SWAP_IF_UNEQUAL 14

// The same if the number is less.
#define SELVEDGE_OP_SWAP_IF_LESS 15

// The same if it is less or equal.
#define SELVEDGE_OP_SWAP_IF_AT_MOST 16

// The same if it is greater.
#define SELVEDGE_OP_SWAP_IF_GREATER 17

// The same if it is greater or equal.
#define SELVEDGE_OP_SWAP_IF_AT_LEAST 18

// Stores those bits of the operand that are set in the comparand, for integers.
#define SELVEDGE_OP_SWAP_MASKED 19

// The sum, divided by the team's size. Only for a reduction of floats.
#define SELVEDGE_OP_AVERAGE 20

// int8_t.
#define SELVEDGE_TYPE_I8 256

// uint8_t.
#define SELVEDGE_TYPE_U8 512

// int16_t.
#define SELVEDGE_TYPE_I16 768

// uint16_t.
#define SELVEDGE_TYPE_U16 1024

// int32_t.
#define SELVEDGE_TYPE_I32 1280

// uint32_t.
#define SELVEDGE_TYPE_U32 1536

// int64_t.
#define SELVEDGE_TYPE_I64 1792

// uint64_t.
#define SELVEDGE_TYPE_U64 2048

// float.
#define SELVEDGE_TYPE_F32 2304

// double.
#define SELVEDGE_TYPE_F64 2560

// IEEE half precision. Only for a reduction.
#define SELVEDGE_TYPE_F16 2816

// bfloat16, the upper half of a float. Only for a reduction.
#define SELVEDGE_TYPE_BF16 3072

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts the writes of up to SELVEDGE_MAX_PIECES pieces, with one completion, one time limit and one
// cancellation. The array is copied during the call, and the pieces' bytes are lent as for selvedge_put.
//
// Pieces land in any order, and a signal or the optional `notification` follows them all. The completion's
// `len` is the sum of theirs. One bad piece fails the list before any moves.
int selvedge_put_list(selvedge_worker_t *worker,
                      selvedge_peer_t peer,
                      selvedge_remote_key_t key,
                      const selvedge_piece_t *pieces,
                      size_t count,
                      const selvedge_notification_t *notification,
                      const selvedge_access_options_t *options,
                      uint64_t token,
                      selvedge_request_t *request);

// The same for reads. The optional `notification` is sent once every byte is here.
int selvedge_get_list(selvedge_worker_t *worker,
                      selvedge_peer_t peer,
                      selvedge_remote_key_t key,
                      const selvedge_piece_t *pieces,
                      size_t count,
                      const selvedge_notification_t *notification,
                      const selvedge_access_options_t *options,
                      uint64_t token,
                      selvedge_request_t *request);

// What a code means, in a few words. The text is static, and there is one for any number.
const char *selvedge_strerror(int code);

// The cause and remedy of this thread's latest failed call, or "" if none has failed.
// The text lasts until another call fails on this thread.
const char *selvedge_last_error(void);

// The version of the library that is running, such as "1.2.3". The text is static.
const char *selvedge_version(void);

// The same as a number, to compare with SELVEDGE_VERSION_NUMBER.
int selvedge_version_number(void);

// Reads the environment, checks every setting, and makes a context.
// Warnings go to standard error, unless the setting "log" says otherwise.
int selvedge_context_new(const selvedge_context_options_t *options,
                         selvedge_context_t **context);

// Frees a context. Its workers, buffers and placements stay valid until they are freed.
int selvedge_context_free(selvedge_context_t *context);

// Describes the setting at `index`, counting from 0. Returns 1, or 0 past the last one.
int selvedge_context_setting(selvedge_context_t *context,
                             size_t index,
                             selvedge_setting_t *setting,
                             size_t setting_size);

// Describes the transport at `index`, best first. Returns 1, or 0 past the last one.
// The first call tries each transport.
int selvedge_context_transport(selvedge_context_t *context,
                               size_t index,
                               selvedge_transport_info_t *transport,
                               size_t transport_size);

// Pins the calling thread by the topology, as SELVEDGE_PIN says, and fills the optional `info`.
// Make the thread's worker afterwards, so that its memory is local. Until the placement is freed,
// no other thread of any process is placed on that core while a free one is left.
int selvedge_pin_thread(selvedge_context_t *context,
                        selvedge_placement_t **placement,
                        selvedge_placement_info_t *info,
                        size_t info_size);

// Frees the core for others. The thread stays pinned.
int selvedge_placement_free(selvedge_placement_t *placement);

// Allocates `len` zeroed bytes, aligned to 64, and stores their address in `data`.
//
// Any memory can be sent and received, but long messages are fastest in any part of this: peers
// on this host map it, and an RDMA adapter registers it once. Allocating is slow, so reuse it.
int selvedge_buffer_new(selvedge_context_t *context,
                        size_t len,
                        selvedge_buffer_t **buffer,
                        void **data);

// Takes over a completion's `data`, with no copy, so that it lasts until `buffer` is freed.
int selvedge_buffer_keep(selvedge_worker_t *worker,
                         const void *data,
                         selvedge_buffer_t **buffer);

// Frees a buffer's memory. No operation may be using it.
int selvedge_buffer_free(selvedge_buffer_t *buffer);

// Registers the program's own memory. Each RDMA adapter then registers all of it once, at its first use,
// and sends, receives and accesses use any part of it where it lies.
//
// Nothing may free, unmap or remap the memory until selvedge_registration_free.
int selvedge_registration_new(selvedge_context_t *context,
                              void *data,
                              size_t len,
                              selvedge_registration_t **registration);

// Ends a registration. Operations that are using its memory go on.
int selvedge_registration_free(selvedge_registration_t *registration);

// Makes a worker, which listens for peers from now on.
int selvedge_worker_new(selvedge_context_t *context,
                        selvedge_worker_t **worker);

// Cancels the worker's receives, waits up to SELVEDGE_LINGER for its sends, closes its links and
// frees it. Afterwards no operation uses its memory. Handlers and callbacks may run meanwhile.
// From one of the worker's own callbacks it fails, and frees nothing.
//
// Completed sends are waited for as long as the network delivers them. If it stops for
// SELVEDGE_PEER_TIMEOUT, or the linger ends with a stream's bytes or a reply still waiting for their
// reader, the worker is freed all the same, and the result is SELVEDGE_ERROR_TIMED_OUT.
int selvedge_worker_free(selvedge_worker_t *worker);

// Does a bounded amount of work without waiting. Returns 1 if there was any, and otherwise 0.
int selvedge_progress(selvedge_worker_t *worker);

// Drives the worker until there is news. Returns 1, or 0 if the time runs out first.
//
// News is a completion that can be taken, or any of these since the last wait: an event, a message
// that no receive wanted, a handler's run, a stream or listener that turned ready, room for a
// try-send, try-put or try-atomic that was refused, or selvedge_wake. It polls for up to
// SELVEDGE_SPIN, and then sleeps.
int selvedge_wait(selvedge_worker_t *worker, int64_t timeout_ns);

// Gets the worker ready for the program's own poll or epoll on selvedge_fd.
//
// Returns 1 if the program may sleep: the descriptor turns readable when the worker next needs
// selvedge_progress. Returns 0 if there is news or work already: handle it, and arm again.
// Any other use of the worker also needs a new arm.
int selvedge_arm(selvedge_worker_t *worker);

// Returns the worker's one descriptor, which stays the same for life. Do not read or close it.
int selvedge_fd(selvedge_worker_t *worker);

// Makes a waker for the worker.
int selvedge_waker_new(selvedge_worker_t *worker, selvedge_waker_t **waker);

// Ends the worker's current selvedge_wait or armed sleep, or its next one. What this thread did
// before the call is visible to the worker's thread afterwards. A signal handler may call it.
int selvedge_wake(selvedge_waker_t *waker);

// Frees a waker.
int selvedge_waker_free(selvedge_waker_t *waker);

// Gives the worker's address, to pass to peers out of band.
int selvedge_address(selvedge_worker_t *worker,
                     selvedge_address_t *address,
                     size_t address_size);

// Gives the handle for the worker at an address in either byte form, which may be this worker.
//
// The link is made on first use. The same address gives the same handle until that peer closes or
// fails, and a new one afterwards. Padding after the address is ignored.
int selvedge_peer_from_bytes(selvedge_worker_t *worker,
                             const void *bytes,
                             size_t len,
                             selvedge_peer_t *peer);

// The same, for an address's text.
int selvedge_peer_from_text(selvedge_worker_t *worker,
                            const char *text,
                            selvedge_peer_t *peer);

// Makes the link to a peer now. It completes when the link is up, which needs the peer's progress.
int selvedge_connect(selvedge_worker_t *worker,
                     selvedge_peer_t peer,
                     uint64_t token,
                     selvedge_request_t *request);

// Lets peers dial this worker at "host:port", where port 0 takes a free one. Returns the port.
//
// The optional `bound` is set to the "host:port" that was bound, which lasts until the worker's
// next selvedge_listen. Diallers need the same SELVEDGE_KEY. Without one, only loopback is served.
// While a host's name is looked up, the call drives the worker as any blocking call does.
int selvedge_listen(selvedge_worker_t *worker,
                    const char *host_port,
                    const char **bound);

// Closes the ports that selvedge_listen opened. Links stay up.
int selvedge_stop_listening(selvedge_worker_t *worker);

// Connects to the worker that listens at "host:port". The completion's `peer` is its handle.
// A name is looked up on another thread. A listener on this host is reached by shared memory.
int selvedge_dial(selvedge_worker_t *worker,
                  const char *host_port,
                  uint64_t token,
                  selvedge_request_t *request);

// Completes once the peer's worker has every message whose send was started before this call and
// did not fail. For a long message, that means that a receive has it.
int selvedge_flush(selvedge_worker_t *worker,
                   selvedge_peer_t peer,
                   uint64_t token,
                   selvedge_request_t *request);

// Delivers what was sent to a peer, as selvedge_flush does, and ends the link and its streams.
// Later sends fail on both sides. Short messages that the peer had sent can still be received.
int selvedge_close(selvedge_worker_t *worker,
                   selvedge_peer_t peer,
                   uint64_t token,
                   selvedge_request_t *request);

// Takes the oldest event. Returns 1, or 0 if there is none.
// The latest 65,536 are kept, so a program need not take any.
int selvedge_next_event(selvedge_worker_t *worker,
                        selvedge_event_t *event,
                        size_t event_size);

// Says how a peer is reached, and why. Returns 1, or 0 if the peer has had no link.
int selvedge_path(selvedge_worker_t *worker,
                  selvedge_peer_t peer,
                  selvedge_path_t *path,
                  size_t path_size);

// Says what has crossed a peer's link. Returns 1, or 0 if the peer is unknown or ended long ago.
int selvedge_counters(selvedge_worker_t *worker,
                      selvedge_peer_t peer,
                      selvedge_counters_t *counters,
                      size_t counters_size);

// Says what the worker is doing and waiting for, as `selvedge inspect` does: as text for people,
// and as one line of JSON. Either may be NULL. They last until the worker's next
// selvedge_snapshot.
int selvedge_snapshot(selvedge_worker_t *worker, const char **text, const char **json);

// Says what the worker has done so far, with all the peers that it has had.
int selvedge_metrics(selvedge_worker_t *worker,
                     selvedge_metrics_t *metrics,
                     size_t metrics_size);

// Says what it has done with one peer. Returns 1, or 0 if the peer is unknown or has ended.
int selvedge_peer_metrics(selvedge_worker_t *worker,
                          selvedge_peer_t peer,
                          selvedge_metrics_t *metrics,
                          size_t metrics_size);

// Gives the metrics of the worker and of its 64 busiest peers, as a page of Prometheus's text
// format. It lasts until the worker's next selvedge_metrics_to_prometheus.
int selvedge_metrics_to_prometheus(selvedge_worker_t *worker, const char **text);

// Copies up to SELVEDGE_MAX_TRY_SEND bytes to the link at once, with no completion.
//
// It gives SELVEDGE_ERROR_WOULD_BLOCK while the link is still being made, is full or has no
// credit; selvedge_wait returns when that may have changed. Between hosts, what the socket or the
// adapter does not take at once goes at a later progress.
int selvedge_try_send(selvedge_worker_t *worker,
                      selvedge_peer_t peer,
                      uint64_t tag,
                      const void *data,
                      size_t len,
                      const selvedge_send_options_t *options);

// Starts a send of any length.
//
// A short message completes once the ring, the adapter or the kernel holds it, and may wait in a
// batch until the next progress. A long or synchronous one, or one past the receiver's budget,
// completes once a receive has it.
int selvedge_send(selvedge_worker_t *worker,
                  selvedge_peer_t peer,
                  uint64_t tag,
                  const void *data,
                  size_t len,
                  const selvedge_send_options_t *options,
                  uint64_t token,
                  selvedge_request_t *request);

// Starts a receive of up to `len` bytes, from one peer or from SELVEDGE_ANY_PEER.
//
// Messages from one peer match in the order sent, and receives in the order posted. A message
// that does not fit fills the room, and ends in SELVEDGE_ERROR_TRUNCATED. A receive from one peer
// fails if that peer closes or dies first.
int selvedge_receive(selvedge_worker_t *worker,
                     selvedge_peer_t peer,
                     uint64_t tag,
                     void *data,
                     size_t len,
                     const selvedge_receive_options_t *options,
                     uint64_t token,
                     selvedge_request_t *request);

// Starts a receive of unknown length. The completion's `data` is the whole message.
int selvedge_receive_alloc(selvedge_worker_t *worker,
                           selvedge_peer_t peer,
                           uint64_t tag,
                           const selvedge_receive_options_t *options,
                           uint64_t token,
                           selvedge_request_t *request);

// Sends, and drives the worker until selvedge_send would complete. Other completions wait.
//
// A long message waits for its receive, so two peers must not both send one before they receive.
// If the send fails, the optional `status` is filled, and says how far it got.
int selvedge_send_blocking(selvedge_worker_t *worker,
                           selvedge_peer_t peer,
                           uint64_t tag,
                           const void *data,
                           size_t len,
                           const selvedge_send_options_t *options,
                           selvedge_status_t *status,
                           size_t status_size);

// Receives, and drives the worker meanwhile. Other completions wait.
//
// The optional `status` is filled however the receive ends. For long messages on one host,
// selvedge_receive is faster, since it lets the sender copy too.
int selvedge_receive_blocking(selvedge_worker_t *worker,
                              selvedge_peer_t peer,
                              uint64_t tag,
                              void *data,
                              size_t len,
                              const selvedge_receive_options_t *options,
                              selvedge_status_t *status,
                              size_t status_size);

// Makes progress once, and describes in the optional `status` the message that a receive would
// get now. Returns 1, or 0 if there is none. It fails if none can come from the named peer.
int selvedge_probe(selvedge_worker_t *worker,
                   selvedge_peer_t peer,
                   uint64_t tag,
                   const selvedge_receive_options_t *options,
                   selvedge_status_t *status,
                   size_t status_size);

// Drives the worker until selvedge_probe would find a message, or the options' time runs out.
int selvedge_probe_blocking(selvedge_worker_t *worker,
                            selvedge_peer_t peer,
                            uint64_t tag,
                            const selvedge_receive_options_t *options,
                            selvedge_status_t *status,
                            size_t status_size);

// Like selvedge_probe, and sets the message aside: only a receive with `claim` can take it.
int selvedge_claim(selvedge_worker_t *worker,
                   selvedge_peer_t peer,
                   uint64_t tag,
                   const selvedge_receive_options_t *options,
                   selvedge_claim_t *claim,
                   selvedge_status_t *status,
                   size_t status_size);

// Takes up to `count` completions, oldest first, and returns how many. It makes no progress.
// `status_size` is the size of one of the `statuses`.
int selvedge_next_completions(selvedge_worker_t *worker,
                              size_t count,
                              selvedge_status_t *statuses,
                              size_t status_size);

// selvedge_progress and then selvedge_next_completions, which is quicker as one call.
// For what is on loan, it counts as selvedge_next_completions.
int selvedge_poll(selvedge_worker_t *worker,
                  size_t count,
                  selvedge_status_t *statuses,
                  size_t status_size);

// Drives the worker until `request` ends, and takes its completion ahead of the others.
// Returns the operation's result, and fills the optional `status` whatever that is.
int selvedge_wait_for(selvedge_worker_t *worker,
                      selvedge_request_t request,
                      selvedge_status_t *status,
                      size_t status_size);

// Ends an operation early, whatever its peer is doing. It still has its one completion: success
// if it was done already, and otherwise SELVEDGE_ERROR_CANCELLED with an outcome. A cancelled
// receive leaves its message for another. A request that has ended is ignored.
int selvedge_cancel(selvedge_worker_t *worker, selvedge_request_t request);

// Cancels a receive that no message has matched yet, and returns 1. Its buffer is then untouched,
// as MPI_Cancel requires. For any other operation it returns 0, and that goes on.
int selvedge_cancel_unmatched(selvedge_worker_t *worker, selvedge_request_t request);

// Has any operation cancelled after `timeout_ns`, with SELVEDGE_ERROR_TIMED_OUT.
// It replaces an earlier limit.
int selvedge_set_timeout(selvedge_worker_t *worker,
                         selvedge_request_t request,
                         int64_t timeout_ns);

// Has `handler` called, with the optional `argument`, for each active message with this `id`.
// It replaces an earlier handler, and stays until it is removed or the worker has been freed.
int selvedge_set_handler(selvedge_worker_t *worker,
                         uint16_t id,
                         selvedge_handler_t handler,
                         void *argument);

// Removes the handler for `id`, if there is one. Messages for it are then declined.
int selvedge_remove_handler(selvedge_worker_t *worker, uint16_t id);

// Like selvedge_try_send, for the peer's handler `id`.
int selvedge_try_send_active(selvedge_worker_t *worker,
                             selvedge_peer_t peer,
                             uint16_t id,
                             const void *data,
                             size_t len,
                             const selvedge_active_options_t *options);

// Starts an active message of any length. A long one ends in SELVEDGE_ERROR_DECLINED if the
// handler does not take it.
int selvedge_send_active(selvedge_worker_t *worker,
                         selvedge_peer_t peer,
                         uint16_t id,
                         const void *data,
                         size_t len,
                         const selvedge_active_options_t *options,
                         uint64_t token,
                         selvedge_request_t *request);

// Starts an active message that wants a reply, which is the completion's `data`.
// It ends in SELVEDGE_ERROR_DECLINED if there is no handler, or the handler promises no reply.
int selvedge_call(selvedge_worker_t *worker,
                  selvedge_peer_t peer,
                  uint16_t id,
                  const void *data,
                  size_t len,
                  const selvedge_active_options_t *options,
                  uint64_t token,
                  selvedge_request_t *request);

// Replies to a call after its handler has returned. It copies data of any length, never waits,
// and has no completion. A reply to a call that has ended is discarded.
int selvedge_reply(selvedge_worker_t *worker,
                   selvedge_caller_t caller,
                   const void *data,
                   size_t len);

// Ends a call that was promised a reply, with `SELVEDGE_ERROR_DECLINED`.
int selvedge_decline(selvedge_worker_t *worker, selvedge_caller_t caller);

// Sends a tagged message from a callback.
int selvedge_responder_send(selvedge_responder_t *responder,
                            selvedge_peer_t peer,
                            uint64_t tag,
                            const void *data,
                            size_t len,
                            const selvedge_send_options_t *options);

// Sends an active message from a callback.
int selvedge_responder_send_active(selvedge_responder_t *responder,
                                   selvedge_peer_t peer,
                                   uint16_t id,
                                   const void *data,
                                   size_t len,
                                   const selvedge_active_options_t *options);

// In a handler: promises to reply, now or later. Returns 1 and fills `caller`, or returns 0 if
// the message is not a call.
int selvedge_responder_promise_reply(selvedge_responder_t *responder,
                                     selvedge_caller_t *caller);

// Replies to a call from a callback.
int selvedge_responder_reply(selvedge_responder_t *responder,
                             selvedge_caller_t caller,
                             const void *data,
                             size_t len);

// In a handler: receives the message's payload, long or short, into `data`.
//
// `flags` is SELVEDGE_FLAG_LIST or 0. If this succeeds, `then` is called exactly once, with the
// optional `argument`: after the handler returns, and at the latest when the worker is freed.
// Until then, keep `data` valid and do not touch it.
int selvedge_responder_receive(selvedge_responder_t *responder,
                               void *data,
                               size_t len,
                               uint32_t flags,
                               selvedge_received_t then,
                               void *argument);

// In a handler: sets the message's payload aside, for a later receive on the worker with `claim`.
int selvedge_responder_claim(selvedge_responder_t *responder, selvedge_claim_t *claim);

// Lets peers open streams to one of the worker's own ports, which are not TCP's. Port 0 takes a
// free one. Returns the port. `token` is the listener's name in selvedge_next_ready.
int selvedge_bind(selvedge_worker_t *worker,
                  uint16_t port,
                  uint64_t token,
                  selvedge_listener_t **listener);

// Takes the oldest stream that a peer has opened. `token` is its name in selvedge_next_ready.
// `worker` and `timeout_ns` are as for selvedge_stream_read.
int selvedge_accept(selvedge_listener_t *listener,
                    uint64_t token,
                    selvedge_stream_t **stream,
                    selvedge_worker_t *worker,
                    int64_t timeout_ns);

// Frees the port, and resets the streams that wait there. Accepted streams go on.
int selvedge_listener_free(selvedge_listener_t *listener);

// Takes the tokens of up to `count` streams and listeners that are worth trying, and returns how
// many. It makes no progress.
//
// A token comes once when its owner is made, and once when a call that gave
// SELVEDGE_ERROR_WOULD_BLOCK may now get further. So, as with edge-triggered epoll, repeat a call
// until it would block. A token may come for no reason, but never once its owner has been freed.
int selvedge_next_ready(selvedge_worker_t *worker, size_t count, uint64_t *tokens);

// Starts to open a stream to a port that the peer has bound. `token` is its name in
// selvedge_next_ready.
//
// Calls on the stream wait for the open, or would block. If it fails, they all give that error.
// To wait for just the open, flush the stream.
int selvedge_open_stream(selvedge_worker_t *worker,
                         selvedge_peer_t peer,
                         uint16_t port,
                         uint64_t token,
                         selvedge_stream_t **stream);

// Reads up to `len` bytes, and returns how many, which is 0 at the end of the stream.
//
// With a `timeout_ns` of 0 it gives SELVEDGE_ERROR_WOULD_BLOCK instead of waiting, and ignores
// `worker`. Otherwise it waits for some bytes, or gives SELVEDGE_ERROR_TIMED_OUT. Meanwhile it
// drives `worker`, which must be the stream's own; if that is NULL, another thread has to drive
// it.
int selvedge_stream_read(selvedge_stream_t *stream,
                         void *data,
                         size_t len,
                         selvedge_worker_t *worker,
                         int64_t timeout_ns);

// Queues up to `len` bytes, and returns how many. It waits as selvedge_stream_read does, until
// there is room for some. Between hosts they go when the worker is next driven.
int selvedge_stream_write(selvedge_stream_t *stream,
                          const void *data,
                          size_t len,
                          selvedge_worker_t *worker,
                          int64_t timeout_ns);

// Waits, as selvedge_stream_read does, until the stream is open and the link has sent its bytes.
int selvedge_stream_flush(selvedge_stream_t *stream,
                          selvedge_worker_t *worker,
                          int64_t timeout_ns);

// Ends one direction or both: `how` is SELVEDGE_SHUT_READ, SELVEDGE_SHUT_WRITE or their sum.
// It never waits.
int selvedge_stream_shutdown(selvedge_stream_t *stream, uint32_t how);

// Ends both directions at once, as a TCP reset does, and discards what the link has not taken.
// The peer reads what had arrived, and then its reads and writes give SELVEDGE_ERROR_RESET. It
// never waits, and the stream must still be freed.
int selvedge_stream_abort(selvedge_stream_t *stream);

// Describes a stream. It never waits.
int selvedge_stream_info(selvedge_stream_t *stream,
                         selvedge_stream_info_t *info,
                         size_t info_size);

// Changes the stream's name in selvedge_next_ready, at once.
int selvedge_stream_set_token(selvedge_stream_t *stream, uint64_t token);

// Shuts both directions, and frees the stream. Queued bytes still go, as the worker is driven.
int selvedge_stream_free(selvedge_stream_t *stream);

// Makes a region of `len` zeroed bytes, aligned to a page. Peers of the same user on this host map
// it, and then need nothing more of this process. It takes a descriptor.
int selvedge_region_allocate(selvedge_context_t *context,
                             size_t len,
                             uint32_t rights,
                             const selvedge_region_options_t *options,
                             selvedge_region_t **region);

// Makes a region of the program's own memory. Puts and gets on this host need no progress from this side,
// wherever the kernel lets one process copy to another. Until it is revoked, the memory also counts as
// registered by selvedge_registration_new.
//
// The memory must stay valid until a selvedge_revoke has succeeded and every watch has ended.
// It need be writable only if peers may write it.
int selvedge_region_register(selvedge_context_t *context,
                             void *data,
                             size_t len,
                             uint32_t rights,
                             const selvedge_region_options_t *options,
                             selvedge_region_t **region);

// Gives a region's address, length and key.
int selvedge_region_info(selvedge_region_t *region,
                         selvedge_region_info_t *info,
                         size_t info_size);

// Frees the handle, and starts the region's revocation without waiting for it. Allocated memory
// must not be used again. Peers may still be using registered memory: see selvedge_revoke.
int selvedge_region_free(selvedge_region_t *region);

// Completes when the aligned uint64_t at `offset` in a region of this side's is `at_least` that.
// A worker that polls sees any change. One that sleeps is woken by a put's signal to it.
int selvedge_watch(selvedge_worker_t *worker,
                   selvedge_region_t *region,
                   uint64_t offset,
                   uint64_t at_least,
                   uint64_t token,
                   selvedge_request_t *request);

// Shuts peers out of a region. Once it succeeds, none can touch the memory, and the key gives
// SELVEDGE_ERROR_DENIED. The memory is still there for this side.
//
// It needs the progress of the workers here that peers attached through, and nothing of the peers. One that
// does not answer is shut out after 0.1 s at most. Cancelled, the revocation goes on.
int selvedge_revoke(selvedge_worker_t *worker,
                    selvedge_region_t *region,
                    uint64_t token,
                    selvedge_request_t *request);

// The same for one peer. The others go on using the region. That peer's worker stays shut out until
// selvedge_readmit, through every worker of this context, and also if it connects again.
int selvedge_revoke_peer(selvedge_worker_t *worker,
                         selvedge_region_t *region,
                         selvedge_peer_t peer,
                         uint64_t token,
                         selvedge_request_t *request);

// Lets a peer use a region again, once selvedge_revoke_peer has completed.
int selvedge_readmit(selvedge_worker_t *worker,
                     selvedge_region_t *region,
                     selvedge_peer_t peer);

// Makes a tally, to name in the options of accesses. It lasts no longer than the worker.
int selvedge_tally_new(selvedge_worker_t *worker, selvedge_tally_t *tally);

// Stores how many of a tally's accesses have succeeded. Once any has failed, it returns the first
// failure instead, and only selvedge_watch_tally tells when the others have ended.
int selvedge_tally(selvedge_worker_t *worker, selvedge_tally_t tally, uint64_t *count);

// Completes when `count` of a tally's accesses have ended, with the first failure if any failed.
int selvedge_watch_tally(selvedge_worker_t *worker,
                         selvedge_tally_t tally,
                         uint64_t count,
                         uint64_t token,
                         selvedge_request_t *request);

// Frees a tally. Its unfinished accesses go on, uncounted. One that is not there is ignored.
int selvedge_tally_free(selvedge_worker_t *worker, selvedge_tally_t tally);

// Learns a region's length, which is the completion's `len`, and maps the region if it can.
// First use does the same. Either needs the progress of the peer's worker, once.
int selvedge_attach(selvedge_worker_t *worker,
                    selvedge_peer_t peer,
                    selvedge_remote_key_t key,
                    uint64_t token,
                    selvedge_request_t *request);

// Writes up to SELVEDGE_MAX_TRY_SEND bytes at `offset` in a peer's region, with no completion.
//
// It gives SELVEDGE_ERROR_WOULD_BLOCK while the region is being attached, earlier accesses are
// queued or the link is full; selvedge_wait returns when that may have changed.
int selvedge_try_put(selvedge_worker_t *worker,
                     selvedge_peer_t peer,
                     selvedge_remote_key_t key,
                     uint64_t offset,
                     const void *data,
                     size_t len,
                     const selvedge_access_options_t *options);

// Starts a write of any length.
//
// Its end is local: `data` is free, and the bytes may still be on their way, or wait in a batch
// until the next progress. selvedge_flush_memory tells when they have arrived. A bad key, range,
// alignment or right gives SELVEDGE_ERROR_DENIED, and harms nothing else.
int selvedge_put(selvedge_worker_t *worker,
                 selvedge_peer_t peer,
                 selvedge_remote_key_t key,
                 uint64_t offset,
                 const void *data,
                 size_t len,
                 const selvedge_access_options_t *options,
                 uint64_t token,
                 selvedge_request_t *request);

// Starts a read of `len` bytes at `offset` in a peer's region. It ends when they are in `data`.
int selvedge_get(selvedge_worker_t *worker,
                 selvedge_peer_t peer,
                 selvedge_remote_key_t key,
                 uint64_t offset,
                 void *data,
                 size_t len,
                 const selvedge_access_options_t *options,
                 uint64_t token,
                 selvedge_request_t *request);

// Writes, and drives the worker until selvedge_put would complete. Other completions wait.
// It fills the optional `status` whatever the result.
int selvedge_put_blocking(selvedge_worker_t *worker,
                          selvedge_peer_t peer,
                          selvedge_remote_key_t key,
                          uint64_t offset,
                          const void *data,
                          size_t len,
                          const selvedge_access_options_t *options,
                          selvedge_status_t *status,
                          size_t status_size);

// Reads, and drives the worker until the bytes are in `data`. Other completions wait.
// It fills the optional `status` whatever the result.
int selvedge_get_blocking(selvedge_worker_t *worker,
                          selvedge_peer_t peer,
                          selvedge_remote_key_t key,
                          uint64_t offset,
                          void *data,
                          size_t len,
                          const selvedge_access_options_t *options,
                          selvedge_status_t *status,
                          size_t status_size);

// Has the puts and atomics so far take effect at a peer before any later access to it does.
// SELVEDGE_ANY_PEER does that for each peer. It does not wait.
int selvedge_fence(selvedge_worker_t *worker, selvedge_peer_t peer);

// Completes once this worker's accesses so far have taken effect, at one peer or with
// SELVEDGE_ANY_PEER at all. It does not wait for messages, and for mapped regions it needs nothing
// of the peer. A flush of all fails as soon as one peer has, and reports each such failure once.
int selvedge_flush_memory(selvedge_worker_t *worker,
                          selvedge_peer_t peer,
                          uint64_t token,
                          selvedge_request_t *request);

// Completes once the puts and atomics to one region that have ended locally so far have taken
// effect. It holds up nothing that comes after it, and another region's revocation does not fail it.
int selvedge_flush_region(selvedge_worker_t *worker,
                          selvedge_peer_t peer,
                          selvedge_remote_key_t key,
                          uint64_t token,
                          selvedge_request_t *request);

// Updates the aligned word at `offset` in a peer's region, at once or not at all, as
// selvedge_try_put writes. Only SELVEDGE_OP_COMPARE_SWAP reads `expected`. A word of 32 bits takes
// the low bits of that and of `operand`.
int selvedge_try_atomic(selvedge_worker_t *worker,
                        selvedge_peer_t peer,
                        selvedge_remote_key_t key,
                        uint64_t offset,
                        selvedge_op_t operation,
                        uint64_t expected,
                        uint64_t operand,
                        const selvedge_access_options_t *options);

// Starts such an update. As a put's, its end is local.
int selvedge_atomic(selvedge_worker_t *worker,
                    selvedge_peer_t peer,
                    selvedge_remote_key_t key,
                    uint64_t offset,
                    selvedge_op_t operation,
                    uint64_t expected,
                    uint64_t operand,
                    const selvedge_access_options_t *options,
                    uint64_t token,
                    selvedge_request_t *request);

// Starts such an update, and completes with the word's old bits as the status's `immediate`.
// Those of a 32-bit word are the low half, and the rest is zero.
int selvedge_fetch(selvedge_worker_t *worker,
                   selvedge_peer_t peer,
                   selvedge_remote_key_t key,
                   uint64_t offset,
                   selvedge_op_t operation,
                   uint64_t expected,
                   uint64_t operand,
                   const selvedge_access_options_t *options,
                   uint64_t token,
                   selvedge_request_t *request);

// Updates a word, drives the worker meanwhile, and stores the word's old bits in `old`.
// It fills the optional `status` whatever the result.
int selvedge_fetch_blocking(selvedge_worker_t *worker,
                            selvedge_peer_t peer,
                            selvedge_remote_key_t key,
                            uint64_t offset,
                            selvedge_op_t operation,
                            uint64_t expected,
                            uint64_t operand,
                            const selvedge_access_options_t *options,
                            uint64_t *old,
                            selvedge_status_t *status,
                            size_t status_size);

// Updates each number of an array atomically, at once or not at all, as selvedge_try_put writes.
//
// The `len` bytes at `data` are an operand for each number. For a swap that has a condition or a
// mask, a comparand for each number follows those. The peer's worker performs it.
int selvedge_try_array_atomic(selvedge_worker_t *worker,
                              selvedge_peer_t peer,
                              selvedge_remote_key_t key,
                              uint64_t offset,
                              selvedge_op_t operation,
                              const void *data,
                              size_t len,
                              const selvedge_access_options_t *options);

// Starts such an update. As a put's, its end is local.
int selvedge_array_atomic(selvedge_worker_t *worker,
                          selvedge_peer_t peer,
                          selvedge_remote_key_t key,
                          uint64_t offset,
                          selvedge_op_t operation,
                          const void *data,
                          size_t len,
                          const selvedge_access_options_t *options,
                          uint64_t token,
                          selvedge_request_t *request);

// Starts such an update, and completes with the old values in the operands' place.
int selvedge_array_fetch(selvedge_worker_t *worker,
                         selvedge_peer_t peer,
                         selvedge_remote_key_t key,
                         uint64_t offset,
                         selvedge_op_t operation,
                         void *data,
                         size_t len,
                         const selvedge_access_options_t *options,
                         uint64_t token,
                         selvedge_request_t *request);

// Has the peers that attach through this worker from now on report their accesses: with
// SELVEDGE_RIGHT_READ those that read, with SELVEDGE_RIGHT_WRITE those that write, and with
// SELVEDGE_RIGHT_ATOMIC the atomics that no adapter performs. It adds to earlier calls.
int selvedge_report_accesses(selvedge_worker_t *worker, uint32_t effects);

// Takes the oldest report. Returns 1, or 0 if there is none. An access with immediate data is
// always reported. While 65,536 are unread, nothing more is read from a peer that sends another.
int selvedge_next_accessed(selvedge_worker_t *worker,
                           selvedge_accessed_t *accessed,
                           size_t accessed_size);

// Joins the job that a launcher started this process in, with `worker` as this rank's, and waits
// for the other ranks to join. With no launcher, it is a job of one.
int selvedge_job_from_env(selvedge_worker_t *worker, selvedge_job_t **job);

// Makes a job whose addresses the program has exchanged itself. `addresses` is `size` blocks of
// `address_len` bytes, in the order of the ranks. Each is an address in either byte form, with any
// padding after it. They are copied during the call.
int selvedge_job_new(size_t rank,
                     size_t size,
                     const void *addresses,
                     size_t address_len,
                     selvedge_job_t **job);

// Returns this process's rank, from 0.
int selvedge_job_rank(selvedge_job_t *job);

// Returns how many ranks there are.
int selvedge_job_size(selvedge_job_t *job);

// Gives any worker's handle for a rank. The link is made on first use.
int selvedge_job_peer(selvedge_worker_t *worker,
                      selvedge_job_t *job,
                      size_t rank,
                      selvedge_peer_t *peer);

// Frees a job's handle. Its teams and peers go on working.
int selvedge_job_free(selvedge_job_t *job);

// Gives each rank a point of a grid, keeping neighbours on one host where it can. The product of
// the `dimensions` extents is the job's size. Each that is 0 is replaced, so that the grid is as
// square as it can be. It sends nothing, and every rank gets the same answer.
int selvedge_job_grid(selvedge_job_t *job,
                      size_t *extents,
                      size_t dimensions,
                      selvedge_grid_t **grid);

// Gives a rank's coordinates, one for each dimension.
int selvedge_grid_coordinates_of(selvedge_grid_t *grid,
                                 size_t rank,
                                 size_t *coordinates);

// Gives the rank at some coordinates, one for each dimension, or SELVEDGE_NO_RANK if they are outside.
int selvedge_grid_rank_at(selvedge_grid_t *grid,
                          const size_t *coordinates,
                          size_t *rank);

// Gives the rank that is `steps` from this one along a dimension. Past the edge that is
// SELVEDGE_NO_RANK, unless the grid `wraps` round as a torus.
int selvedge_grid_neighbour(selvedge_grid_t *grid,
                            size_t dimension,
                            ptrdiff_t steps,
                            int wraps,
                            size_t *rank);

// Frees a grid.
int selvedge_grid_free(selvedge_grid_t *grid);

// Makes a team of all the job's ranks. `worker` must be the one that has this rank's address.
// It sends nothing. Teams with the same members must be made in the same order on each of them.
int selvedge_team_new(selvedge_worker_t *worker,
                      selvedge_job_t *job,
                      selvedge_team_t **team);

// Makes a team of `count` of a team's ranks, in which `ranks[i]` has rank `i`. Only its members
// call this, each with the same list. It sends nothing, and works on a broken team too.
int selvedge_team_subset(selvedge_worker_t *worker,
                         selvedge_team_t *team,
                         const size_t *ranks,
                         size_t count,
                         selvedge_team_t **subset);

// Returns this rank's number in the team.
int selvedge_team_rank(selvedge_team_t *team);

// Returns how many ranks the team has.
int selvedge_team_size(selvedge_team_t *team);

// Returns the number in the job of the team's `rank`.
int selvedge_team_job_rank(selvedge_team_t *team, size_t rank);

// Gives any worker's handle for the team's `rank`. The link is made on first use.
int selvedge_team_peer(selvedge_worker_t *worker,
                       selvedge_team_t *team,
                       size_t rank,
                       selvedge_peer_t *peer);

// Returns 1 once a collective has failed here because the team is broken, and stores the rank that
// broke it in the optional `rank`. Otherwise returns 0.
int selvedge_team_broken_by(selvedge_team_t *team, size_t *rank);

// Frees a team's handle. Its collectives that have started go on, and its regions stay.
int selvedge_team_free(selvedge_team_t *team);

// Starts a collective that allocates a region of `len` bytes on every rank, as
// selvedge_region_allocate does. A failure on one rank is one on all.
//
// `region` is set during the call, and may be used once the operation has succeeded. It is NULL if
// this rank has failed already, and the completion then says why. Free it whatever the result.
// That revokes this rank's part, so pass a barrier first if others may still be using it.
int selvedge_allocate_symmetric(selvedge_worker_t *worker,
                                selvedge_team_t *team,
                                size_t len,
                                uint32_t rights,
                                const selvedge_region_options_t *options,
                                selvedge_region_t **region,
                                uint64_t token,
                                selvedge_request_t *request);

// Allocates, and drives the worker until selvedge_allocate_symmetric would complete.
int selvedge_allocate_symmetric_blocking(selvedge_worker_t *worker,
                                         selvedge_team_t *team,
                                         size_t len,
                                         uint32_t rights,
                                         const selvedge_region_options_t *options,
                                         selvedge_region_t **region);

// Gives the key of the part of a symmetric allocation that the team's `rank` has.
int selvedge_symmetric_key(selvedge_region_t *region,
                           size_t rank,
                           selvedge_remote_key_t *key);

// Completes once every rank of the team has started it. It says nothing about messages and
// accesses that are under way: flush those first.
//
// Every collective needs each rank's progress until it has ended there. Its `len` is in bytes.
// An input and an output do not overlap, and one that only the root uses may be NULL elsewhere.
// After a failure, the bytes that it would have written are unspecified. A call that fails at once
// over an argument, other than its worker or its team, does selvedge_refuse_collective.
int selvedge_barrier(selvedge_worker_t *worker,
                     selvedge_team_t *team,
                     uint64_t token,
                     selvedge_request_t *request);

// Fills every rank's `data` with that of `root`, which has the same length.
int selvedge_broadcast(selvedge_worker_t *worker,
                       selvedge_team_t *team,
                       size_t root,
                       void *data,
                       size_t len,
                       uint64_t token,
                       selvedge_request_t *request);

// Gives every rank the blocks of all. The `len` bytes are one equal block for each rank, in their
// order, and the caller has filled in its own.
int selvedge_all_gather(selvedge_worker_t *worker,
                        selvedge_team_t *team,
                        void *data,
                        size_t len,
                        uint64_t token,
                        selvedge_request_t *request);

// Sends block `j` of each rank `i`'s input to block `i` of rank `j`'s output. Both have `len`
// bytes, which are one equal block for each rank, and they do not overlap.
int selvedge_all_to_all(selvedge_worker_t *worker,
                        selvedge_team_t *team,
                        const void *input,
                        void *output,
                        size_t len,
                        uint64_t token,
                        selvedge_request_t *request);

// Replaces each number in the `len` bytes with the reduction of all the ranks' numbers there.
// Every rank gets the same bits. The numbers need no alignment.
int selvedge_all_reduce(selvedge_worker_t *worker,
                        selvedge_team_t *team,
                        selvedge_op_t operation,
                        void *data,
                        size_t len,
                        uint64_t token,
                        selvedge_request_t *request);

// Does selvedge_barrier, and drives the worker until it ends. Other completions wait.
int selvedge_barrier_blocking(selvedge_worker_t *worker,
                              selvedge_team_t *team);

// Does selvedge_broadcast, and drives the worker until it ends. Other completions wait.
int selvedge_broadcast_blocking(selvedge_worker_t *worker,
                                selvedge_team_t *team,
                                size_t root,
                                void *data,
                                size_t len);

// Does selvedge_all_gather, and drives the worker until it ends. Other completions wait.
int selvedge_all_gather_blocking(selvedge_worker_t *worker,
                                 selvedge_team_t *team,
                                 void *data,
                                 size_t len);

// Does selvedge_all_to_all, and drives the worker until it ends. Other completions wait.
int selvedge_all_to_all_blocking(selvedge_worker_t *worker,
                                 selvedge_team_t *team,
                                 const void *input,
                                 void *output,
                                 size_t len);

// Does selvedge_all_reduce, and drives the worker until it ends. Other completions wait.
int selvedge_all_reduce_blocking(selvedge_worker_t *worker,
                                 selvedge_team_t *team,
                                 selvedge_op_t operation,
                                 void *data,
                                 size_t len);

// Takes the place of a collective that this rank cannot start. The other ranks' calls fail as they
// do for any bad argument, with SELVEDGE_ERROR_INVALID_INPUT, and are not paired with this rank's
// next. It has no completion, but needs this rank's progress like any collective.
int selvedge_refuse_collective(selvedge_worker_t *worker,
                               selvedge_team_t *team);

// Does selvedge_refuse_collective, and drives the worker until it ends. Other completions wait.
int selvedge_refuse_collective_blocking(selvedge_worker_t *worker,
                                        selvedge_team_t *team);

// Gives `root` each rank's input, in their order. The inputs have one length, and only the root's
// output is used.
// `len` is an input's length.
int selvedge_gather(selvedge_worker_t *worker,
                    selvedge_team_t *team,
                    size_t root,
                    const void *input,
                    void *output,
                    size_t len,
                    uint64_t token,
                    selvedge_request_t *request);

// Does selvedge_gather, and drives the worker until it ends. Other completions wait.
int selvedge_gather_blocking(selvedge_worker_t *worker,
                             selvedge_team_t *team,
                             size_t root,
                             const void *input,
                             void *output,
                             size_t len);

// Gives rank `i` block `i` of `root`'s input. The outputs have one length, and only the root's
// input is used.
// `len` is an output's length.
int selvedge_scatter(selvedge_worker_t *worker,
                     selvedge_team_t *team,
                     size_t root,
                     const void *input,
                     void *output,
                     size_t len,
                     uint64_t token,
                     selvedge_request_t *request);

// Does selvedge_scatter, and drives the worker until it ends. Other completions wait.
int selvedge_scatter_blocking(selvedge_worker_t *worker,
                              selvedge_team_t *team,
                              size_t root,
                              const void *input,
                              void *output,
                              size_t len);

// Gives every rank each rank's input, in their order. The inputs have one length.
// `len` is an input's length.
int selvedge_all_gather_into(selvedge_worker_t *worker,
                             selvedge_team_t *team,
                             const void *input,
                             void *output,
                             size_t len,
                             uint64_t token,
                             selvedge_request_t *request);

// Does selvedge_all_gather_into, and drives the worker until it ends. Other completions wait.
int selvedge_all_gather_into_blocking(selvedge_worker_t *worker,
                                      selvedge_team_t *team,
                                      const void *input,
                                      void *output,
                                      size_t len);

// Gives every rank each rank's input, end to end. `lens` has the length of each, in bytes, and is
// the same on all ranks.
int selvedge_all_gather_uneven(selvedge_worker_t *worker,
                               selvedge_team_t *team,
                               const void *input,
                               void *output,
                               const size_t *lens,
                               uint64_t token,
                               selvedge_request_t *request);

// Does selvedge_all_gather_uneven, and drives the worker until it ends. Other completions wait.
int selvedge_all_gather_uneven_blocking(selvedge_worker_t *worker,
                                        selvedge_team_t *team,
                                        const void *input,
                                        void *output,
                                        const size_t *lens);

// Sends block `j` of each rank `i`'s input to block `i` of rank `j`'s output. The blocks lie end to
// end, and the lists have their lengths in bytes, one for each rank.
int selvedge_all_to_all_uneven(selvedge_worker_t *worker,
                               selvedge_team_t *team,
                               const void *input,
                               const size_t *input_lens,
                               void *output,
                               const size_t *output_lens,
                               uint64_t token,
                               selvedge_request_t *request);

// Does selvedge_all_to_all_uneven, and drives the worker until it ends. Other completions wait.
int selvedge_all_to_all_uneven_blocking(selvedge_worker_t *worker,
                                        selvedge_team_t *team,
                                        const void *input,
                                        const size_t *input_lens,
                                        void *output,
                                        const size_t *output_lens);

// Gives `root` the reduction of all the ranks' inputs. Only the root's output is used.
// `len` is an input's length.
int selvedge_reduce(selvedge_worker_t *worker,
                    selvedge_team_t *team,
                    size_t root,
                    selvedge_op_t operation,
                    const void *input,
                    void *output,
                    size_t len,
                    uint64_t token,
                    selvedge_request_t *request);

// Does selvedge_reduce, and drives the worker until it ends. Other completions wait.
int selvedge_reduce_blocking(selvedge_worker_t *worker,
                             selvedge_team_t *team,
                             size_t root,
                             selvedge_op_t operation,
                             const void *input,
                             void *output,
                             size_t len);

// Gives every rank the reduction of all the ranks' inputs, which stay as they are.
// `len` is an input's length.
int selvedge_all_reduce_into(selvedge_worker_t *worker,
                             selvedge_team_t *team,
                             selvedge_op_t operation,
                             const void *input,
                             void *output,
                             size_t len,
                             uint64_t token,
                             selvedge_request_t *request);

// Does selvedge_all_reduce_into, and drives the worker until it ends. Other completions wait.
int selvedge_all_reduce_into_blocking(selvedge_worker_t *worker,
                                      selvedge_team_t *team,
                                      selvedge_op_t operation,
                                      const void *input,
                                      void *output,
                                      size_t len);

// Gives rank `i` the reduction of block `i` of all the ranks' inputs. The outputs have one length.
// `len` is an output's length.
int selvedge_reduce_scatter(selvedge_worker_t *worker,
                            selvedge_team_t *team,
                            selvedge_op_t operation,
                            const void *input,
                            void *output,
                            size_t len,
                            uint64_t token,
                            selvedge_request_t *request);

// Does selvedge_reduce_scatter, and drives the worker until it ends. Other completions wait.
int selvedge_reduce_scatter_blocking(selvedge_worker_t *worker,
                                     selvedge_team_t *team,
                                     selvedge_op_t operation,
                                     const void *input,
                                     void *output,
                                     size_t len);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SELVEDGE_H */
