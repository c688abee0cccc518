/* Sends, receives and their completions. */
#include "rig.h"

#define ANY FI_ADDR_UNSPEC

SCENARIO(every_form_of_send_arrives_at_every_length) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    const size_t lengths[] = {0, 1, 8, 8192, 8193, 16385, 3 * MIB + 1};
    for (size_t i = 0; i < COUNT(lengths); i++)
        for (unsigned form = 0; form < 12; form++) {
            size_t len = lengths[i];
            bool is_tagged = form % 2, is_inject = form >= 8, has_data = form / 2 % 2;
            if (is_inject && len > 8192) continue;
            unsigned char *sent = pattern(len, form), *buf = pattern(len, 99);
            struct iovec from[] = {{sent, len / 3}, {NULL, 0}, {sent + len / 3, len - len / 3}};
            struct iovec to[] = {{buf, len / 2}, {buf + len / 2, len - len / 2}};
            uint64_t data = ~0ull - form, tag = 1ull << 63 | form;
            switch (form) {
            case 0:
                POST(fi_send(a->ep, sent, len, NULL, 0, sent));
                break;
            case 1:
                POST(fi_tsend(a->ep, sent, len, NULL, 0, tag, sent));
                break;
            case 2:
                POST(fi_senddata(a->ep, sent, len, NULL, data, 0, sent));
                break;
            case 3:
                POST(fi_tsenddata(a->ep, sent, len, NULL, data, 0, tag, sent));
                break;
            case 4:
                POST(fi_sendv(a->ep, from, NULL, 3, 0, sent));
                break;
            case 5:
                POST(fi_tsendv(a->ep, from, NULL, 3, 0, tag, sent));
                break;
            case 6:
                POST(fi_sendmsg(a->ep, &(struct fi_msg){from, NULL, 3, 0, sent, data},
                                FI_REMOTE_CQ_DATA | FI_MORE));
                break;
            case 7:
                POST(fi_tsendmsg(a->ep,
                                 &(struct fi_msg_tagged){from, NULL, 3, 0, tag, 0, sent, data},
                                 FI_REMOTE_CQ_DATA));
                break;
            case 8:
                POST(fi_inject(a->ep, sent, len, 0));
                break;
            case 9:
                POST(fi_tinject(a->ep, sent, len, 0, tag));
                break;
            case 10:
                POST(fi_injectdata(a->ep, sent, len, data, 0));
                break;
            case 11:
                POST(fi_tinjectdata(a->ep, sent, len, data, 0, tag));
                break;
            }
            if (form % 3)
                OK(is_tagged ? fi_trecv(b->ep, buf, len, NULL, ANY, 1ull << 63, 0xFF, buf)
                             : fi_recv(b->ep, buf, len, NULL, ANY, buf));
            else
                OK(is_tagged ? fi_trecvv(b->ep, to, NULL, 2, ANY, tag, 0, buf)
                             : fi_recvv(b->ep, to, NULL, 2, ANY, buf));
            struct fi_cq_tagged_entry got = next(b);
            uint64_t kind = is_tagged ? FI_TAGGED : FI_MSG;
            SAME(got.flags, kind | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0));
            TRUE(got.op_context == buf && got.len == len && memcmp(sent, buf, len) == 0);
            TRUE((!has_data || got.data == data) && (!is_tagged || got.tag == tag));
            if (!is_inject) {
                got = next(a);
                TRUE(got.op_context == sent && got.flags == (kind | FI_SEND));
            }
            free(sent);
            free(buf);
        }
    expect_silence(a);
}

SCENARIO(each_format_fills_just_its_own_fields) {
    const size_t sizes[] = {0, sizeof(struct fi_cq_entry), sizeof(struct fi_cq_msg_entry),
                            sizeof(struct fi_cq_data_entry), sizeof(struct fi_cq_tagged_entry)};
    for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
        struct node *a = open_node((struct options){.format = format, .counted = FI_RECV});
        introduce(a, a->name);
        char buf[2][4], entries[3 * sizeof(struct fi_cq_tagged_entry)];
        memset(entries, 0x55, sizeof entries);
        for (int i = 0; i < 2; i++) {
            OK(fi_trecv(a->ep, buf[i], 4, NULL, ANY, 5, 0, buf[i]));
            POST(fi_tinjectdata(a->ep, "abc", 3, 6, 0, 5));
        }
        OK(fi_cntr_wait(a->counter, 2, -1));
        SAME(fi_cq_read(a->cq, entries, 3), 2);
        struct fi_cq_tagged_entry second = {
            buf[1], FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 3, buf[1], 6, 5};
        OK(memcmp(entries + sizes[format], &second, sizes[format]));
        SAME(entries[2 * sizes[format]], 0x55);
    }
}

SCENARIO(a_truncated_receive_says_how_much_was_lost) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    for (size_t len = 100; len < 2 * MIB; len *= 100) {
        unsigned char *sent = pattern(len, 1), *buf = malloc(60);
        POST(fi_tsenddata(a->ep, sent, len, NULL, 9, 0, 4, NULL));
        OK(fi_trecv(b->ep, buf, 60, NULL, ANY, 0, ~0ull, buf));
        struct fi_cq_err_entry error = next_error(b);
        TRUE(error.err == FI_ETRUNC && error.len == 60 && error.olen == len - 60);
        TRUE(error.tag == 4 && error.data == 9 && memcmp(sent, buf, 60) == 0);
        next(a);
        free(sent);
        free(buf);
    }
}

SCENARIO(receives_are_directed_and_name_their_source) {
    struct node *a, *b, *c = open_node((struct options){0});
    open_pair(&a, &b, (struct options){.caps = FI_DIRECTED_RECV | FI_SOURCE});
    introduce(c, a->name);
    char buf[4];
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    for (fi_addr_t expected = FI_ADDR_NOTAVAIL; expected != 2;
         expected = expected == 1 ? 2 : introduce(a, c->name)) {
        POST(fi_tinject(c->ep, "c", 1, 0, 1));
        OK(fi_trecv(a->ep, buf, 1, NULL, ANY, 1, 0, NULL));
        while (fi_cq_readfrom(a->cq, &entry, 1, &source) != 1) drive();
        SAME(source, expected);
    }
    POST(fi_tinject(c->ep, "c", 1, 0, 1));
    OK(fi_trecv(a->ep, buf, 1, NULL, 0, 1, 0, NULL));
    expect_silence(a);
    POST(fi_tinject(b->ep, "b", 1, 0, 1));
    while (fi_cq_readfrom(a->cq, &entry, 1, &source) != 1) drive();
    TRUE(source == 0 && buf[0] == 'b');
}

/* Peeks until the message has come. */
static struct fi_cq_tagged_entry peek(struct node *node, struct fi_msg_tagged *message,
                                      uint64_t flags) {
    for (struct fi_cq_tagged_entry entry;; drive()) {
        OK(fi_trecvmsg(node->ep, message, FI_PEEK | flags));
        if (fi_cq_read(node->cq, &entry, 1) == 1) return entry;
        SAME(next_error(node).err, FI_ENOMSG);
    }
}

SCENARIO(peeks_claim_and_discard) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    for (size_t len = 10; len <= MIB; len *= 100000) {
        unsigned char *sent = pattern(len, 1), *buf = malloc(len);
        for (uint64_t data = 0; data < 4; data++)
            POST(fi_tsenddata(a->ep, sent, len, NULL, data, 0, 7, NULL));
        struct fi_context contexts[2];
        struct fi_msg_tagged first = {&(struct iovec){buf, len}, NULL, 1, ANY, 7, 0, contexts, 0},
                             second = first;
        second.context = contexts + 1;
        struct fi_cq_tagged_entry found = peek(b, &first, 0);
        TRUE(found.len == len && found.tag == 7 && found.data == 0 &&
             found.flags & FI_REMOTE_CQ_DATA);
        SAME(peek(b, &first, FI_CLAIM).data, 0);
        SAME(peek(b, &second, FI_DISCARD).data, 1);
        SAME(peek(b, &second, FI_CLAIM).data, 2);
        OK(fi_trecv(b->ep, buf, len, NULL, ANY, 7, 0, NULL));
        SAME(next(b).data, 3);
        OK(fi_trecvmsg(b->ep, &second, FI_CLAIM | FI_DISCARD));
        SAME(next(b).data, 2);
        memset(buf, 0, len);
        OK(fi_trecvmsg(b->ep, &first, FI_CLAIM));
        TRUE(next(b).data == 0 && memcmp(sent, buf, len) == 0);
        for (int i = 0; i < 4; i++) next(a);
        OK(fi_trecvmsg(b->ep, &first, FI_PEEK));
        SAME(next_error(b).err, FI_ENOMSG);
        free(sent);
        free(buf);
    }
}

SCENARIO(a_cancelled_receive_leaves_its_message) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    enum { MANY = 100000 };
    static char bufs[MANY];
    for (int i = 0; i < MANY; i++) OK(fi_trecv(b->ep, bufs + i, 1, NULL, ANY, 1, 0, bufs + i));
    for (int i = MANY - 1; i >= 0; i--) {
        if (i == 77) continue;
        OK(fi_cancel(&b->ep->fid, bufs + i));
        struct fi_cq_err_entry error = next_error(b);
        TRUE(error.err == FI_ECANCELED && error.op_context == bufs + i);
    }
    POST(fi_tinject(a->ep, "x", 1, 0, 1));
    TRUE(next(b).op_context == bufs + 77);
    OK(fi_cancel(&b->ep->fid, bufs + 77));
    expect_silence(b);
}

SCENARIO(multi_receives_pack_messages_in_order) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    enum { LEN = 300000, SIZE = 3 * LEN + 10 };
    size_t least = LEN;
    OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    static unsigned char bufs[4][SIZE];
    unsigned char *sent = pattern(LEN, 1);
    for (int i = 0; i < 4; i++) {
        struct fi_msg message = {&(struct iovec){bufs[i], SIZE}, NULL, 1, ANY, bufs[i], 0};
        OK(fi_recvmsg(b->ep, &message, i == 1 ? 0 : FI_MULTI_RECV));
    }
    const struct {
        size_t len, buf, at;
        bool is_last;
    } steps[] = {
        {3, 0, 0, false},         {LEN, 0, 3, false},        {0, 0, LEN + 3, false},
        {LEN, 0, LEN + 3, false}, {8, 0, 2 * LEN + 3, true}, {5, 1, 0, false},
        {6, 2, 0, false},
    };
    for (size_t i = 0; i < COUNT(steps); i++)
        POST(fi_send(a->ep, sent, steps[i].len, NULL, 0, NULL));
    for (size_t i = 0; i < COUNT(steps); i++) {
        struct fi_cq_tagged_entry got = next(b);
        TRUE(got.op_context == bufs[steps[i].buf] &&
             got.buf == bufs[steps[i].buf] + steps[i].at);
        TRUE(got.len == steps[i].len && !!(got.flags & FI_MULTI_RECV) == steps[i].is_last);
        OK(memcmp(got.buf, sent, got.len));
        next(a);
    }
    for (int i = 3; i >= 2; i--) {
        OK(fi_cancel(&b->ep->fid, bufs[i]));
        struct fi_cq_err_entry error = next_error(b);
        TRUE(error.err == FI_ECANCELED && error.op_context == bufs[i] &&
             error.flags & FI_MULTI_RECV);
    }
    free(sent);
}

SCENARIO(selective_completions_are_still_counted) {
    struct node *a, *b;
    open_pair(
        &a, &b,
        (struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND | FI_RECV});
    char buf[4];
    POST(fi_inject(a->ep, "1", 1, 0));
    POST(fi_send(a->ep, "2", 1, NULL, 0, NULL));
    POST(fi_sendmsg(a->ep, &(struct fi_msg){&(struct iovec){"33", 2}, NULL, 1, 0, buf, 0},
                    FI_COMPLETION));
    TRUE(next(a).op_context == buf);
    for (int i = 0; i < 3; i++) OK(fi_recv(b->ep, buf, 1, NULL, ANY, NULL));
    SAME(next_error(b).err, FI_ETRUNC);
    expect_silence(a);
    TRUE(fi_cntr_read(a->counter) == 3 && fi_cntr_read(b->counter) == 2 &&
         fi_cntr_readerr(b->counter) == 1);
    OK(fi_control(&a->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_COMPLETION}));
    POST(fi_send(a->ep, "4", 1, NULL, 0, a));
    TRUE(next(a).op_context == a);
}

SCENARIO(delivery_completion_waits_for_the_peers_progress_and_for_no_receive) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    struct fi_msg message = {&(struct iovec){"kept", 5}, NULL, 1, 0, NULL, 0};
    for (int i = 0; i < 2; i++) {
        POST(fi_sendmsg(a->ep, &message, FI_DELIVERY_COMPLETE));
        for (int poll = 0; poll < 1000; poll++)
            SAME(fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
        next(a);
    }
}

SCENARIO(match_completion_waits_for_the_receive) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    char sent[] = "kept", buf[5];
    POST(fi_sendmsg(a->ep, &(struct fi_msg){&(struct iovec){sent, 5}, NULL, 1, 0, NULL, 0},
                    FI_MATCH_COMPLETE | FI_INJECT));
    strcpy(sent, "lost");
    expect_silence(a);
    OK(fi_recv(b->ep, buf, 5, NULL, ANY, NULL));
    next(a);
    next(b);
    OK(strcmp(buf, "kept"));
}

SCENARIO(transmit_completion_waits_for_the_peer_and_for_no_receive) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    char sent[] = "kept", buf[5];
    struct fi_msg message = {&(struct iovec){sent, 5}, NULL, 1, 0, NULL, 0};
    POST(fi_sendmsg(a->ep, &message, FI_TRANSMIT_COMPLETE));
    next(a);
    bool is_shm = strcmp(getenv("SELVEDGE_TRANSPORTS"), "shm") == 0;
    for (uint64_t inject = 0; inject <= FI_INJECT; inject += FI_INJECT) {
        POST(fi_sendmsg(a->ep, &message, FI_TRANSMIT_COMPLETE | inject));
        struct fi_cq_tagged_entry entry;
        int completed = 0;
        for (int i = 0; i < 1000; i++) completed += fi_cq_read(a->cq, &entry, 1) == 1;
        SAME(completed, is_shm);
        if (!completed) next(a);
    }
    for (int i = 0; i < 3; i++) {
        OK(fi_recv(b->ep, buf, 5, NULL, ANY, NULL));
        next(b);
        OK(strcmp(buf, "kept"));
    }
}

SCENARIO(injects_past_the_budget_still_arrive) {
    setenv("SELVEDGE_MEMORY_BUDGET", "256k", 1);
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    static uint64_t words[512];
    for (uint64_t tag = 0; tag < 500; tag++) {
        words[511] = tag;
        POST(fi_tinject(a->ep, words, sizeof words, 0, tag));
    }
    for (uint64_t tag = 500; tag-- > 0;) {
        OK(fi_trecv(b->ep, words, sizeof words, NULL, ANY, tag, 0, NULL));
        next(b);
        SAME(words[511], tag);
    }
    expect_silence(a);
}

SCENARIO(a_receive_that_has_its_message_is_not_cancelled) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    unsigned char *bytes = pattern(32 * MIB, 1), *buf = malloc(32 * MIB);
    POST(fi_tsend(a->ep, bytes, 32 * MIB, NULL, 0, 1, NULL));
    POST(fi_tinject(a->ep, "x", 1, 0, 2));
    OK(fi_trecv(b->ep, buf, 1, NULL, ANY, 2, 0, NULL));
    next(b);
    OK(fi_trecv(b->ep, buf, 32 * MIB, NULL, ANY, 1, 0, buf));
    OK(fi_cancel(&b->ep->fid, buf));
    SAME(next(b).len, 32 * MIB);
    next(a);
    OK(memcmp(bytes, buf, 32 * MIB));
    free(bytes);
    free(buf);
}

SCENARIO(a_completed_send_needs_no_more_of_its_sender) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    struct fi_cq_tagged_entry entry;
    char buf;
    struct fi_msg msg = {.msg_iov = &(struct iovec){"x", 1}, .iov_count = 1};
    for (int round = 0; round < 4; round++) {
        POST(fi_sendmsg(a->ep, &msg, FI_MORE | FI_COMPLETION | (round % 2 ? FI_INJECT : 0)));
        next(a);
        OK(fi_recv(b->ep, &buf, 1, NULL, ANY, NULL));
        while (fi_cq_read(b->cq, &entry, 1) != 1) continue;
    }
}

SCENARIO(closing_discards_a_send_that_nobody_wants) {
    setenv("SELVEDGE_LINGER", "10min", 1);
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.progress = FI_PROGRESS_AUTO});
    static char bytes[MIB];
    POST(fi_tsend(a->ep, bytes, sizeof bytes, NULL, 0, 1, NULL));
    expect_silence(a);
    close_node(a);
}

SCENARIO(an_inject_does_not_wait_for_ever_for_a_link) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    ssize_t status;
    while ((status = fi_inject(a->ep, "x", 1, 0)) == -FI_EAGAIN) fi_cq_read(a->cq, NULL, 0);
    OK(status);
    char buf;
    OK(fi_recv(b->ep, &buf, 1, NULL, ANY, NULL));
    next(b);
    SAME(buf, 'x');
}

SCENARIO(short_reads_give_every_completion_once_and_in_order) {
    enum { MESSAGES = 100, TRUNCATED = 50 };
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.counted = FI_RECV});
    static uint64_t got[MESSAGES];
    for (uint64_t i = 0; i < MESSAGES; i++) POST(fi_tinject(a->ep, &i, sizeof i, 0, i));
    expect_silence(b);
    for (uint64_t i = 0; i < MESSAGES; i++)
        OK(fi_trecv(b->ep, &got[i], i == TRUNCATED ? 1 : sizeof *got, NULL, ANY, i, 0, &got[i]));
    for (uint64_t read = 0; read < MESSAGES;) {
        struct fi_cq_tagged_entry entries[3];
        ssize_t count = fi_cq_read(b->cq, entries, COUNT(entries));
        if (count == -FI_EAVAIL) {
            TRUE(next_error(b).op_context == &got[TRUNCATED]);
            SAME(read++, TRUNCATED);
        }
        for (ssize_t i = 0; i < count; i++, read++)
            TRUE(entries[i].op_context == &got[read] && entries[i].tag == read && got[read] == read);
        /* What a read has left behind is counted all the same. */
        if (read == 6) TRUE(fi_cntr_read(b->counter) >= 6);
    }
    SAME(fi_cntr_read(b->counter), MESSAGES - 1);
    expect_silence(b);
}

/* Only in shared memory is a message certain to be there when its inject returns. */
SCENARIO(a_read_that_finds_only_a_send_still_makes_progress) {
    setenv("SELVEDGE_TRANSPORTS", "shm", 1);
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    for (int round = 0; round < 20; round++) {
        char buf;
        struct fi_cq_tagged_entry entries[4];
        POST(fi_inject(b->ep, "x", 1, 0));
        OK(fi_recv(a->ep, &buf, 1, NULL, ANY, NULL));
        POST(fi_send(a->ep, "y", 1, NULL, 0, NULL));
        if (round > 0) SAME(fi_cq_read(a->cq, entries, COUNT(entries)), 2);
        else next(a), next(a);
    }
}
