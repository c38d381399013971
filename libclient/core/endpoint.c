/* Opening and closing endpoints, and with the first of them, the library itself. */
#include "libclient/core/attach.h"
#include "libclient/core/card.h"
#include "libclient/core/checkpoint.h"
#include "libclient/core/layer.h"
#include "libclient/core/progress.h"
#include "libclient/core/receive.h"
#include "libclient/core/sequencing.h"
#include "libclient/core/service.h"

#include <pthread.h>

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static bool expects_start_up;

void belay_layer_expect_start_up(void)
{
    expects_start_up = true;
}

bool belay_layer_is_attached(void)
{
    return core.attached;
}

static int start_library(const uint64_t *job, unsigned flags)
{
    int error = attach_first(job, flags & BELAY_STARTING || expects_start_up ? RANK_STARTING : RANK_RUNNING,
                             checkpoint_forget_daemon, last_error());
    if (error < 0)
        return error;
    if (!job)
        checkpoint_note_attached();
    core.ranks_known = core.size;
    core.links = pool_alloc_zeroed(core_members_max() * sizeof(void *));
    core.watched = pool_alloc(SEGMENT_RINGS * sizeof(void *));
    core.gone = pool_alloc_zeroed((core_members_max() / 64 + 1) * sizeof(*core.gone));
    error = core.links && core.watched && core.gone ? sequencer_start(last_error())
                                                    : fail(last_error(), -ENOMEM, "out of memory");
    if (error == 0)
        error = service_start(last_error());
    if (error < 0)
        gate_break(error, last_error()->text);
    core.attached = true;
    return error;
}

static int open_endpoint(int index, unsigned flags, struct belay_endpoint **result)
{
    if (flags & BELAY_THREADS)
        gate_allow_threads();
    if (index == BELAY_NEXT_INDEX) {
        for (index = 0; index < BELAY_ENDPOINTS_MAX; index++)
            if (!core.endpoints[index] || core.endpoints[index]->state == ENDPOINT_UNOPENED)
                break;
        if (index == BELAY_ENDPOINTS_MAX)
            return fail(last_error(), -ENOSPC, "a process can open %d endpoints in its life",
                        BELAY_ENDPOINTS_MAX);
    }
    struct belay_endpoint *endpoint = endpoint_at((unsigned)index);
    if (!endpoint)
        return fail(last_error(), -ENOMEM, "out of memory");
    if (endpoint->state != ENDPOINT_UNOPENED)
        return fail(last_error(), -EADDRINUSE, "endpoint %d has been opened already", index);
    endpoint->state = ENDPOINT_OPEN;
    endpoint->untroubled_ranks = core.any_rank_gone ? 0 : core.ranks_known;
    *result = endpoint;
    return 0;
}

int belay_join(const struct belay_card *card)
{
    struct card fields;
    if (card_read(card, &fields) < 0)
        return -EINVAL;
    pthread_mutex_lock(&opening);
    int error = core.attached ? fail(last_error(), -EISCONN, "this process belongs to a job already")
                              : start_library(&fields.job, 0);
    pthread_mutex_unlock(&opening);
    return error;
}

int belay_open(int index, unsigned flags, struct belay_endpoint **endpoint)
{
    if (index < BELAY_NEXT_INDEX || index >= BELAY_ENDPOINTS_MAX)
        return fail(last_error(), -EINVAL, "an endpoint's index must be below %d", BELAY_ENDPOINTS_MAX);
    if (flags & ~(unsigned)(BELAY_THREADS | BELAY_STARTING))
        return fail(last_error(), -EINVAL, "belay_open() has no flag in %#x", flags);
    pthread_mutex_lock(&opening);
    int error = core.attached ? 0 : start_library(NULL, flags);
    if (error == 0 && (error = gate_enter()) == 0)
        error = gate_leave(open_endpoint(index, flags, endpoint));
    pthread_mutex_unlock(&opening);
    return error;
}

static bool endpoint_is_settled(const struct belay_endpoint *endpoint)
{
    LIST_FOR_EACH (node, &core.peers) {
        const struct peer *peer = CONTAINER_OF(node, struct peer, all);
        if (peer->endpoint == endpoint && !peer_is_settled(peer))
            return false;
    }
    return list_is_empty(&core.finished);
}

static bool try_to_close(void *context)
{
    struct belay_endpoint *endpoint = context;
    if (endpoint->state == ENDPOINT_OPEN) {
        endpoint->state = ENDPOINT_CLOSING;
        endpoint->untroubled_ranks = 0;
        receive_fail_posted(endpoint, BELAY_ANY_SOURCE, -ECANCELED);
        receive_refuse_messages(endpoint);
    }
    if (endpoint_is_settled(endpoint))
        endpoint->state = ENDPOINT_CLOSED;
    return endpoint->state == ENDPOINT_CLOSED;
}

int belay_close(struct belay_endpoint *endpoint, int timeout)
{
    return progress_until_locked(try_to_close, endpoint, timeout);
}

belay_addr_t belay_self(const struct belay_endpoint *endpoint)
{
    return belay_addr(core.rank, endpoint->index);
}

uint32_t belay_job_size(const struct belay_endpoint *endpoint)
{
    (void)endpoint;
    return core.size;
}
