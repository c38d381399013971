/* libbelay's two-sided calls. Each scenario runs on two ranks. */
#include "tests/programs/native.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

static const size_t sizes[] = {0,  1,    3,     7,     8,     17,     33,  40,         41,
                               49, 4096, 16384, 16385, 32768, 100001, MIB, 5 * MIB + 3};

enum layout {
    PRIVATE,
    HEAP,
    PIECES,
    CUSTOM,
    LAYOUTS
};

struct laid_out {
    unsigned char *memory;
    struct iovec pieces[200];
    uint64_t next_offset;
    struct belay_buffer buffer;
};

static void pack(void *context, uint64_t offset, void *bytes, size_t length)
{
    struct laid_out *data = context;
    CHECK_EQUAL(offset, data->next_offset);
    data->next_offset += length;
    memcpy(bytes, data->memory + offset, length);
}

static void unpack(void *context, uint64_t offset, void *bytes, size_t length)
{
    struct laid_out *data = context;
    CHECK_EQUAL(offset, data->next_offset);
    data->next_offset += length;
    memcpy(data->memory + offset, bytes, length);
}

static void lay_out(struct laid_out *data, enum layout layout, size_t length, belay_copy_fn copy)
{
    *data = (struct laid_out){.memory = allocate_in(layout == HEAP, length + 1)};
    for (size_t i = 0, count = LENGTH(data->pieces); i < count; i++) {
        size_t start = length * i * i / count / count, end = length * (i + 1) * (i + 1) / count / count;
        data->pieces[i] = (struct iovec){data->memory + start, end - start};
    }
    data->buffer = layout == PIECES   ? belay_iov(data->pieces, LENGTH(data->pieces))
                   : layout == CUSTOM ? belay_custom(copy, data, length)
                                      : belay_bytes(data->memory, length);
}

/* With `cut`, the receiver has room for two thirds. */
static void transfer(uint32_t receiver, enum layout from, enum layout to, size_t length, bool cut)
{
    struct laid_out source, target;
    struct belay_request sending;
    size_t room = cut ? length * 2 / 3 : length;
    lay_out(&source, from, length, pack);
    lay_out(&target, to, room, unpack);
    fill(source.memory, length, length);
    if (rank == 0)
        OK(start_send(receiver, 5, 0, source.buffer, &sending));
    if (rank == receiver) {
        struct belay_status status = receive_buffer(0, 5, target.buffer);
        CHECK_EQUAL(status.error, room < length ? -EMSGSIZE : 0);
        CHECK_EQUAL(status.length, room);
        CHECK_EQUAL(status.sent_length, length);
        CHECK(is_filled(target.memory, room, length));
        CHECK_EQUAL(target.memory[room], 0);
    }
    if (rank == 0)
        OK(belay_wait(&sending, BELAY_FOREVER));
    free_in(from == HEAP, source.memory);
    free_in(to == HEAP, target.memory);
}

static void transfer_all(uint32_t receiver, bool cut)
{
    for (size_t i = 0; i < LENGTH(sizes); i++)
        for (enum layout from = 0; from < LAYOUTS; from++)
            for (enum layout to = 0; to < LAYOUTS; to++)
                transfer(receiver, from, to, sizes[i], cut);
}

static void every_layout_and_size(void)
{
    transfer_all(1, false);
}

static void truncation(void)
{
    transfer_all(1, true);
}

static void to_self(void)
{
    transfer_all(0, false);
}

static void order_beyond_credit(void)
{
    enum {
        COUNT = 3000
    };
    static struct belay_request requests[COUNT];
    static uint32_t payloads[COUNT][6000];
    for (uint32_t i = 0; rank == 0 && i < COUNT; i++) {
        payloads[i][0] = i;
        OK(start_send(1, i % 3, 0, belay_bytes(payloads[i], i % 50 == 0 ? sizeof(payloads[i]) : 4 + i % 700),
                      &requests[i]));
    }
    if (rank == 0) {
        CHECK(!belay_is_done(&requests[COUNT - 1]));
        CHECK_EQUAL(belay_inject(endpoint, &(struct belay_envelope){.peer = belay_addr(1, 0)}, "x", 1),
                    -EAGAIN);
        fclose(fopen("queued", "w"));
    }
    wait_for_file("queued");
    for (uint32_t i = 0; i < COUNT; i++) {
        struct belay_buffer buffer = belay_bytes(payloads[i], sizeof(payloads[i]));
        if (rank == 1)
            OK(belay_recv(endpoint, &(struct belay_selector){BELAY_ANY_SOURCE, 0, 3}, &buffer, &requests[i]));
        OK(belay_wait(&requests[i], BELAY_FOREVER));
        CHECK_EQUAL(payloads[i][0], i);
        CHECK(rank == 0 || (requests[i].status.tag == i % 3 && requests[i].status.peer == belay_addr(0, 0)));
    }
}

static void synchronous_send_waits_for_match(void)
{
    struct belay_request request;
    char byte = 'x';
    if (rank == 0)
        OK(start_send(1, 1, BELAY_SYNC, belay_bytes(&byte, 1), &request));
    barrier();
    if (rank == 0)
        CHECK_EQUAL(belay_wait(&request, 20), -ETIMEDOUT);
    barrier();
    if (rank == 0)
        OK(belay_wait(&request, BELAY_FOREVER));
    else
        receive_bytes(0, 1, &byte, 1);
}

static int callbacks;

static void count_callback(struct belay_request *request)
{
    CHECK(belay_is_done(request));
    callbacks++;
}

static void persistent_requests(void)
{
    size_t length = 70000;
    char *memory = allocate(length);
    struct belay_buffer buffer = belay_bytes(memory, length);
    struct belay_request request = {.on_done = count_callback};
    if (rank == 0)
        OK(belay_send_init(endpoint, &(struct belay_envelope){belay_addr(1, 0), 2, 77, 0}, &buffer,
                           &request));
    else
        OK(belay_recv_init(endpoint, &(struct belay_selector){belay_addr(0, 0), 2, 0}, &buffer, &request));
    for (int round = 1; round <= 20; round++) {
        if (rank == 0)
            fill(memory, length, (uint64_t)round);
        CHECK_EQUAL(belay_start(&request), 0);
        CHECK_EQUAL(belay_start(&request), -EBUSY);
        OK(belay_wait(&request, BELAY_FOREVER));
        CHECK_EQUAL(callbacks, round);
        CHECK(is_filled(memory, length, (uint64_t)round) && (rank == 0 || request.status.data == 77));
    }
    free(memory);
}

static void probe_and_claim(void)
{
    int values[] = {1, 2};
    struct belay_status status;
    struct belay_selector selector = {BELAY_ANY_SOURCE, 9, 0};
    CHECK_EQUAL(belay_probe(endpoint, &selector, &status, NULL), 0);
    barrier();
    for (size_t i = 0; rank == 0 && i < 2; i++)
        send_bytes(1, 9, &values[i], sizeof(int));
    barrier();
    if (rank == 0)
        return;
    struct belay_message *claimed;
    CHECK_EQUAL(belay_probe(endpoint, &selector, &status, NULL), 1);
    CHECK(status.length == sizeof(int) && status.tag == 9 && status.peer == belay_addr(0, 0));
    CHECK_EQUAL(belay_probe(endpoint, &selector, &status, &claimed), 1);
    int value;
    receive_bytes(0, 9, &value, sizeof(value));
    CHECK_EQUAL(value, 2);
    struct belay_request request = {0};
    struct belay_buffer buffer = belay_bytes(&value, sizeof(value));
    CHECK_EQUAL(belay_recv_claimed(claimed, &buffer, &request), BELAY_DONE);
    CHECK_EQUAL(value, 1);
}

static void cancel(void)
{
    static struct belay_request requests[400];
    int value = 0;
    OK(start_receive(1 - rank, 3, belay_bytes(&value, sizeof(value)), &requests[0]));
    CHECK_EQUAL(belay_cancel(&requests[0]), 0);
    CHECK_EQUAL(belay_wait(&requests[0], 0), -ECANCELED);
    CHECK_EQUAL(belay_cancel(&requests[0]), -EALREADY);
    /* To itself, with no progress, so that the last ones lack credit. */
    static size_t numbers[LENGTH(requests)];
    for (size_t i = 0; i < LENGTH(requests); i++) {
        numbers[i] = i;
        OK(start_send(rank, 4, 0, belay_bytes(&numbers[i], sizeof(size_t)), &requests[i]));
    }
    CHECK_EQUAL(belay_cancel(&requests[0]), -EALREADY);
    CHECK_EQUAL(belay_cancel(&requests[390]), 0);
    for (size_t i = 0, number; i < LENGTH(requests); i += i == 389 ? 2 : 1) {
        receive_bytes(rank, 4, &number, sizeof(number));
        CHECK_EQUAL(number, i);
    }
}

static void answer_active(void *context, const struct belay_status *status, const void *bytes)
{
    int *handled = context;
    CHECK_EQUAL(status->data, (*handled)++);
    CHECK(is_filled(bytes, status->length, status->data));
    send_bytes(belay_addr_rank(status->peer), 8, &status->length, sizeof(status->length));
}

static void receive_callbacks(void)
{
    static const size_t lengths[] = {0, 40, 41, BELAY_ACTIVE_MAX};
    static char bytes[BELAY_ACTIVE_MAX + 1];
    struct belay_request request = {0};
    for (uint32_t i = 0; rank == 0 && i < LENGTH(lengths); i++) {
        struct belay_buffer buffer = belay_bytes(fill(bytes, lengths[i], i), lengths[i]);
        OK(belay_send(endpoint, &(struct belay_envelope){belay_addr(1, 0), 200, i, BELAY_ACTIVE}, &buffer,
                      &request));
        OK(belay_wait(&request, BELAY_FOREVER));
    }
    CHECK_EQUAL(start_send(1, 200, BELAY_ACTIVE, belay_bytes(bytes, sizeof(bytes)), &request), -EMSGSIZE);
    CHECK_EQUAL(start_send(1, BELAY_HANDLERS, BELAY_ACTIVE, belay_bytes(bytes, 1), &request), -EINVAL);
    barrier(); /* they have come before their handler is set */
    int handled = 0;
    OK(belay_handler_set(endpoint, 200, answer_active, &handled));
    while (rank == 1 && handled < (int)LENGTH(lengths))
        OK(belay_progress(endpoint));
    for (size_t i = 0, length; rank == 0 && i < LENGTH(lengths); i++) {
        receive_bytes(1, 8, &length, sizeof(length));
        CHECK_EQUAL(length, lengths[i]);
    }
    OK(belay_handler_set(endpoint, 200, NULL, NULL));
}

static void descriptors(void)
{
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct belay_descriptor *descriptor;
        struct belay_envelope envelope = {.peer = belay_addr(1, 0), .tag = 6};
        void *bytes;
        OK(belay_descriptor_alloc(endpoint, sizes[i], &descriptor, &bytes));
        CHECK_EQUAL(belay_descriptor_send(descriptor, &envelope, sizes[i] + 1), -EMSGSIZE);
        if (rank == 0) {
            fill(bytes, sizes[i], i);
            OK(belay_descriptor_send(descriptor, &envelope, sizes[i]));
        } else {
            receive_bytes(0, 6, bytes, sizes[i]);
            CHECK(is_filled(bytes, sizes[i], i));
            OK(belay_descriptor_free(descriptor));
        }
    }
}

static void transfers_by_cookie(void)
{
    for (enum layout layout = 0; layout < LAYOUTS; layout++) {
        struct laid_out data;
        struct belay_cookie cookie;
        struct belay_request request = {0};
        lay_out(&data, layout, 3 * MIB, rank == 0 ? pack : unpack);
        if (rank == 0) {
            fill(data.memory, 3 * MIB, layout);
            OK(belay_lmt_offer(endpoint, belay_addr(1, 0), &data.buffer, &request, &cookie));
            struct belay_request refused = {0};
            CHECK_EQUAL(belay_lmt_fetch(endpoint, &cookie, &data.buffer, &refused), -EINVAL);
        }
        share_from_rank_0(&cookie, sizeof(cookie));
        CHECK_EQUAL(cookie.length, 3 * MIB);
        if (rank == 1)
            OK(belay_lmt_fetch(endpoint, &cookie, &data.buffer, &request));
        OK(belay_wait(&request, BELAY_FOREVER));
        CHECK(is_filled(data.memory, 3 * MIB, layout));
        free_in(layout == HEAP, data.memory);
    }
}

static void cards_and_peers(void)
{
    struct belay_endpoint *second;
    struct belay_card card, other;
    CHECK_EQUAL(belay_open(0, 0, &second), -EADDRINUSE);
    OK(belay_open(rank == 0 ? BELAY_NEXT_INDEX : 7, 0, &second));
    belay_card(second, &card);
    send_bytes(1 - rank, 1, &card, sizeof(card));
    receive_bytes(1 - rank, 1, &other, sizeof(other));
    belay_addr_t peer;
    OK(belay_peer_add(second, &other, &peer));
    CHECK_EQUAL(peer, rank == 0 ? belay_addr(1, 7) : belay_addr(0, 1));

    struct belay_request request = {0};
    struct belay_envelope envelope = {.peer = peer};
    struct belay_buffer buffer = belay_bytes(&card, 1);
    OK(belay_recv(second, &(struct belay_selector){peer, 5, 0}, &buffer, &request));
    OK(belay_peer_remove(second, peer));
    CHECK_EQUAL(belay_wait(&request, 0), -ECANCELED);
    CHECK_EQUAL(belay_inject(second, &envelope, "x", 1), -ENOTCONN);
    CHECK_EQUAL(belay_recv(second, &(struct belay_selector){peer, 5, 0}, &buffer, &request), -ENOTCONN);
    OK(belay_peer_add(second, &other, &peer));
    OK(belay_inject(second, &envelope, "x", 1));
    OK(belay_recv(second, &(struct belay_selector){peer, 0, 0}, &buffer, &request));
    OK(belay_wait(&request, BELAY_FOREVER));
    CHECK_EQUAL(card.bytes[0], 'x');

    other.bytes[8] ^= 1;
    CHECK_EQUAL(belay_peer_add(second, &other, &peer), -EHOSTUNREACH);
    CHECK_EQUAL(belay_peer_add(second, &card, &peer), -EINVAL);
    CHECK_EQUAL(start_send(size, 0, 0, buffer, &request), -EINVAL);
    CHECK(strstr(belay_error(), "rank 2"));
    CHECK_EQUAL(start_receive(size, 0, buffer, &request), -EINVAL);
    OK(belay_close(second, BELAY_FOREVER));
    CHECK_EQUAL(belay_inject(second, &envelope, "x", 1), -EBADF);
}

static void close_turns_messages_away(void)
{
    static char bytes[MIB];
    struct belay_request request;
    if (rank == 0)
        OK(start_send(1, 1, 0, belay_bytes(bytes, sizeof(bytes)), &request));
    else
        OK(start_receive(0, 2, belay_bytes(bytes, 1), &request));
    barrier();
    if (rank == 1)
        OK(belay_close(endpoint, BELAY_FOREVER));
    CHECK_EQUAL(belay_wait(&request, BELAY_FOREVER), rank == 0 ? -ECONNRESET : -ECANCELED);
}

static void ended_peer_is_named(void)
{
    static char bytes[MIB];
    if (rank == 1) {
        barrier();
        send_bytes(0, 1, "last words", 10);
        _exit(0);
    }
    struct belay_request receiving, sending;
    OK(start_receive(1, 2, belay_bytes(bytes, 1), &receiving));
    OK(start_send(1, 3, 0, belay_bytes(bytes, sizeof(bytes)), &sending));
    barrier();
    CHECK_EQUAL(belay_wait(&receiving, BELAY_FOREVER), -EHOSTDOWN);
    CHECK(strstr(belay_error(), "rank 1 has ended"));
    CHECK_EQUAL(belay_wait(&sending, BELAY_FOREVER), -EHOSTDOWN);
    receive_bytes(1, 1, bytes, 10);
    CHECK_EQUAL(start_receive(1, 1, belay_bytes(bytes, 1), &receiving), -EHOSTDOWN);
    CHECK_EQUAL(start_send(1, 1, 0, belay_bytes(bytes, 1), &sending), -EHOSTDOWN);
}

static long voluntary_switches(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* Each wait is long enough to fall asleep, after enough traffic for the ring to be polled. */
static void sleepers_are_woken(void)
{
    long before = voluntary_switches();
    for (int round = 0; round < 40; round++) {
        for (int burst = 0; burst < 40; burst++)
            barrier();
        if (rank == 0)
            usleep(round == 0 ? 300000 : (useconds_t)round * 150);
        barrier();
    }
    CHECK(voluntary_switches() > before);
}

static void pollable_fd(void)
{
    struct pollfd fd = {.fd = belay_fd(endpoint), .events = POLLIN};
    for (int round = 0; round < 300; round++) {
        int value = round;
        struct belay_request request;
        if (rank == 0) {
            usleep((useconds_t)(mix((uint64_t)round) % 300));
            send_bytes(1, 1, &value, sizeof(value));
            receive_bytes(1, 1, NULL, 0);
            continue;
        }
        OK(start_receive(0, 1, belay_bytes(&value, sizeof(value)), &request));
        while (!belay_is_done(&request)) {
            if (belay_arm(endpoint) == 0)
                CHECK_EQUAL(poll(&fd, 1, -1), 1);
            OK(belay_progress(endpoint));
        }
        send_bytes(0, 1, NULL, 0);
    }
}

static void *converse(void *argument)
{
    uint64_t tag = 100 + (uintptr_t)argument;
    char *bytes = allocate(100001);
    for (uint64_t round = 0; round < 400; round++) {
        size_t length = sizes[mix(round + tag) % (LENGTH(sizes) - 2)];
        if (round % 2 == rank) {
            if (round % 50 == 0)
                usleep(5000);
            send_bytes(1 - rank, tag, fill(bytes, length, round + tag), length);
        } else {
            receive_bytes(1 - rank, tag, bytes, length);
            CHECK(is_filled(bytes, length, round + tag));
        }
    }
    free(bytes);
    return NULL;
}

static void threads(void)
{
    struct belay_endpoint *unused;
    OK(belay_open(BELAY_NEXT_INDEX, BELAY_THREADS, &unused));
    pthread_t workers[4];
    for (size_t i = 0; i < LENGTH(workers); i++)
        CHECK_EQUAL(pthread_create(&workers[i], NULL, converse, (void *)i), 0);
    for (size_t i = 0; i < LENGTH(workers); i++)
        pthread_join(workers[i], NULL);
}

static void forked_child_is_refused(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(belay_progress(endpoint) == -ECHILD &&
                      belay_inject(endpoint, &(struct belay_envelope){0}, "", 0) == -ECHILD
                  ? 0
                  : 1);
    int status;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    barrier();
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(every_layout_and_size),
        SCENARIO(truncation),
        SCENARIO(to_self),
        SCENARIO(order_beyond_credit),
        SCENARIO(synchronous_send_waits_for_match),
        SCENARIO(persistent_requests),
        SCENARIO(probe_and_claim),
        SCENARIO(cancel),
        SCENARIO(receive_callbacks),
        SCENARIO(descriptors),
        SCENARIO(transfers_by_cookie),
        SCENARIO(cards_and_peers),
        SCENARIO(close_turns_messages_away),
        SCENARIO(ended_peer_is_named),
        SCENARIO(sleepers_are_woken),
        SCENARIO(pollable_fd),
        SCENARIO(threads),
        SCENARIO(forked_child_is_refused),
    };
    /* Rank 1 comes late, so that rank 0's first sends have to wait for it. */
    const char *own_rank = getenv("BELAY_RANK");
    if (own_rank && strcmp(own_rank, "1") == 0)
        usleep(20000);
    join_job(0);
    run_scenario(scenarios, LENGTH(scenarios), argv[argc > 1]);
    OK(belay_close(endpoint, BELAY_FOREVER));
    say("passed");
    return 0;
}
