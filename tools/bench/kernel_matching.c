/* What a message costs while many others wait. One rank sends to itself, so that no transport hides it. Each
 * message is taken from somewhere else in the queue, and put back. */
#include "tools/bench/kernel.h"

#include <stdlib.h>
#include <string.h>

#define STRIDE 7919 /* a prime */

static MPI_Request *requests;
static int source;

static int next_tag(int depth)
{
    static int tag;
    return tag = (tag + STRIDE) % depth;
}

static void post(int tag)
{
    MPI_Irecv(memory[0], 8, MPI_BYTE, source, tag, MPI_COMM_WORLD, &requests[tag]);
}

static void send(int tag)
{
    MPI_Send(memory[1], 8, MPI_BYTE, 0, tag, MPI_COMM_WORLD);
}

static void match_posted(int depth, int count)
{
    for (int i = 0; i < count; i++) {
        int tag = next_tag(depth);
        send(tag);
        MPI_Wait(&requests[tag], MPI_STATUS_IGNORE);
        post(tag);
    }
}

static void match_unexpected(int depth, int count)
{
    for (int i = 0; i < count; i++) {
        int tag = next_tag(depth);
        MPI_Recv(memory[0], 8, MPI_BYTE, source, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        send(tag);
        MPI_Probe(0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* so it joins the queue */
    }
}

static void match_any_tag(int depth, int count)
{
    for (int i = 0; i < count; i++) {
        MPI_Irecv(memory[0], 8, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[depth]);
        send(next_tag(depth));
        MPI_Wait(&requests[depth], MPI_STATUS_IGNORE);
    }
}

/* The first of them would take any message of its own communicator, so they wait on another. */
static void run_any_tag(int depth)
{
    MPI_Comm other;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    for (int i = 0; i < depth; i++)
        MPI_Irecv(memory[0], 8, MPI_BYTE, 0, MPI_ANY_TAG, other, &requests[i]);
    report("matching", 8, measure(match_any_tag, depth, REPEAT_SECONDS));
    for (int i = 0; i < depth; i++)
        MPI_Send(memory[1], 8, MPI_BYTE, 0, 0, other);
    MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
}

void run_matching(const char *queue, int depth)
{
    int is_posted = strcmp(queue, "posted") == 0;
    source = strcmp(queue, "any-source") == 0 ? MPI_ANY_SOURCE : 0;
    allocate(8, 0);
    if (!(requests = calloc((size_t)depth + 1, sizeof(MPI_Request))))
        abort();
    if (strcmp(queue, "any-tag") == 0) {
        run_any_tag(depth);
        return;
    }
    for (int tag = 0; tag < depth; tag++)
        is_posted ? post(tag) : send(tag);
    report("matching", 8, measure(is_posted ? match_posted : match_unexpected, depth, REPEAT_SECONDS));
    for (int tag = 0; tag < depth; tag++)
        is_posted ? send(tag) : post(tag);
    MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
}
