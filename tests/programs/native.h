/* Short forms of libbelay's calls, for programs that use it directly. */
#pragma once

#include "tests/programs/check.h"

#include <belay/belay.h>
#include <errno.h>

#define OK(call) CHECK((call) >= 0 || !fprintf(stderr, "%s\n", belay_error()))
#define BARRIER_TAG 0xba77

static struct belay_endpoint *endpoint;
static uint32_t rank, size;

static inline int start_send(uint32_t to, uint64_t tag, unsigned flags, struct belay_buffer buffer,
                             struct belay_request *request)
{
    request->on_done = NULL;
    return belay_send(endpoint, &(struct belay_envelope){belay_addr(to, 0), tag, rank, flags}, &buffer,
                      request);
}

static inline int start_receive(uint32_t from, uint64_t tag, struct belay_buffer buffer,
                                struct belay_request *request)
{
    request->on_done = NULL;
    return belay_recv(endpoint, &(struct belay_selector){belay_addr(from, 0), tag, 0}, &buffer, request);
}

static inline void send_buffer(uint32_t to, uint64_t tag, struct belay_buffer buffer)
{
    struct belay_request request;
    OK(start_send(to, tag, 0, buffer, &request));
    OK(belay_wait(&request, BELAY_FOREVER));
}

static inline struct belay_status receive_buffer(uint32_t from, uint64_t tag, struct belay_buffer buffer)
{
    struct belay_request request;
    OK(start_receive(from, tag, buffer, &request));
    int error = belay_wait(&request, BELAY_FOREVER);
    CHECK_EQUAL(error, request.status.error);
    return request.status;
}

static inline void send_bytes(uint32_t to, uint64_t tag, const void *bytes, size_t length)
{
    send_buffer(to, tag, belay_bytes(bytes, length));
}

static inline void receive_bytes(uint32_t from, uint64_t tag, void *bytes, size_t length)
{
    struct belay_status status = receive_buffer(from, tag, belay_bytes(bytes, length));
    CHECK_EQUAL(status.error, 0);
    CHECK_EQUAL(status.length, length);
}

/* Also a barrier. */
static inline void share_from_rank_0(void *bytes, size_t length)
{
    for (uint32_t other = 1; rank == 0 && other < size; other++)
        receive_bytes(other, BARRIER_TAG, NULL, 0);
    for (uint32_t other = 1; rank == 0 && other < size; other++)
        send_bytes(other, BARRIER_TAG, bytes, length);
    if (rank != 0) {
        send_bytes(0, BARRIER_TAG, NULL, 0);
        receive_bytes(0, BARRIER_TAG, bytes, length);
    }
}

static inline void barrier(void)
{
    share_from_rank_0(NULL, 0);
}

/* Every pair talks until the file exists, so that a test can wait for their lanes. */
static inline void talk_until(const char *file)
{
    for (bool is_over = false; !is_over;) {
        is_over = file_exists(file);
        for (uint32_t step = 1; step < size; step++) {
            send_bytes((rank + step) % size, BARRIER_TAG + 1, NULL, 0);
            receive_bytes((rank + size - step) % size, BARRIER_TAG + 1, NULL, 0);
        }
        share_from_rank_0(&is_over, sizeof(is_over));
    }
}

static inline void join_job(unsigned flags)
{
    OK(belay_open(0, flags, &endpoint));
    rank = belay_addr_rank(belay_self(endpoint));
    size = belay_job_size(endpoint);
    const char *awaited = getenv("TALK_UNTIL");
    if (awaited)
        talk_until(awaited);
}

__attribute__((noinline, unused)) static void *allocate_in(bool heap, size_t length)
{
    void *memory;
    if (!heap)
        return allocate(length);
    OK(belay_alloc(endpoint, length, &memory));
    return memset(memory, 0, length);
}

static inline void free_in(bool heap, void *memory)
{
    if (heap)
        OK(belay_free(endpoint, memory));
    else
        free(memory);
}
