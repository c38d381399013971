/* Waiting. Open MPI waits by calling opal_progress() for ever, just as it polls. So its wait functions are
 * wrapped to say that the thread is blocked, and the progress callback then sleeps once it has been idle for
 * a while. */
#include "libclient/core/adapter.h"
#include "libclient/ompi/exports.h"
#include "libclient/ompi/request.h"
#include "proto/base/clock.h"

#include <ompi/runtime/mpiruntime.h>

#include <errno.h>
#include <stdio.h>

#define STEPS_PER_FULL_PROGRESS 16
#define STEPS_WITHOUT_CALLBACKS 1024
#define WAIT_FOR_THE_END (2 * SECOND)

static ompi_request_fns_t stock;

/* ckptd is about to end the job and name the rank that died. An MPI error from each of the others would bury
 * that. */
static int report(int error, const char *text)
{
    if (error == -EHOSTDOWN || error == -ECONNRESET)
        clock_nap(WAIT_FOR_THE_END);
    fprintf(stderr, "belay: rank %u: %s\n", belay_addr_rank(belay_self(pml.endpoint)), text);
    return error == -ENOMEM ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
}

int pml_call_error(int error)
{
    return report(error, belay_error());
}

int pml_request_error(const struct belay_status *status)
{
    if (status->error == 0 || status->error == -ECANCELED)
        return MPI_SUCCESS;
    if (status->error == -EMSGSIZE)
        return MPI_ERR_TRUNCATE;
    if (status->error != -EHOSTDOWN)
        return pml_call_error(status->error);
    char text[64];
    snprintf(text, sizeof(text), "rank %u has ended", belay_addr_rank(status->peer));
    return report(status->error, text);
}

/* Requests that are under way can never finish now. */
static NOINLINE void give_up(int error)
{
    ompi_mpi_abort(NULL, pml_call_error(error));
}

int pml_progress(void)
{
    int events = belay_progress(pml.endpoint);
    if (unlikely(events < 0))
        give_up(events);
    adapter_note_poll(events, true);
    return events;
}

void pml_wait_step(unsigned *steps)
{
    if (*steps == 0)
        belay_layer_waiter.idle_polls = 0;
    belay_layer_waiter.depth++;
    if (++*steps % STEPS_PER_FULL_PROGRESS == 0)
        opal_progress();
    else
        pml_progress();
    belay_layer_waiter.depth--;
}

void mca_pml_belay_wait(const struct belay_request *request)
{
    for (unsigned steps = 0; !adapter_is_done(request);)
        pml_wait_step(&steps);
}

int mca_pml_belay_report(int error)
{
    return pml_call_error(error);
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    adapter_begin_wait();
    return adapter_end_wait(stock.req_wait(request, status));
}

static int wait_any(size_t count, ompi_request_t **requests, int *index, ompi_status_public_t *status)
{
    adapter_begin_wait();
    return adapter_end_wait(stock.req_wait_any(count, requests, index, status));
}

/* Returns false, with nothing changed, as soon as a request is not a plain one of ours, or any has failed. */
static bool wait_for_plain_requests(size_t count, ompi_request_t *const *requests)
{
    for (size_t i = 0; i < count; i++) {
        const ompi_request_t *request = requests[i];
        if (request == &ompi_request_empty || request == MPI_REQUEST_NULL)
            continue;
        if (!request_is_ours(request) || request->req_persistent)
            return false;
        for (unsigned steps = 0; !REQUEST_COMPLETE(request); pml_wait_step(&steps))
            if (pml.any_request_failed)
                return false;
    }
    return !pml.any_request_failed;
}

/* Callbacks are a seventh of a small message's cost, and only this call waits for these requests. So it takes
 * those off the receives at the front, and finishes them itself, until one fails or is slow. Returns how
 * many. */
static size_t finish_without_callbacks(size_t count, ompi_request_t **requests,
                                       ompi_status_public_t *statuses)
{
    size_t plain = 0, done = 0;
    for (; plain < count; plain++) {
        struct pml_request *request = (struct pml_request *)requests[plain];
        if (!request_is_ours(&request->mpi) || request->mpi.req_persistent || !request->receiving ||
            request->mpi.req_complete != REQUEST_PENDING || request->mpi.req_complete_cb)
            break;
        request->core.on_done = NULL;
    }
    for (unsigned steps = 0; done < plain && steps < STEPS_WITHOUT_CALLBACKS;) {
        struct pml_request *request = (struct pml_request *)requests[done];
        if (!adapter_is_done(&request->core)) {
            pml_wait_step(&steps);
            continue;
        }
        if (request->core.status.error != 0)
            break;
        if (statuses != MPI_STATUSES_IGNORE) {
            pml_fill_status(&statuses[done], &request->core.status);
            statuses[done].MPI_ERROR = MPI_SUCCESS;
        }
        requests[done++] = MPI_REQUEST_NULL;
        request->core.on_done = request_on_done;
        request->users = 1; /* libbelay is done with it */
        request_release(request, false);
    }
    for (size_t i = done; i < plain; i++) {
        struct pml_request *request = (struct pml_request *)requests[i];
        request->core.on_done = request_on_done;
        if (adapter_is_done(&request->core))
            request_on_done(&request->core);
    }
    return done;
}

static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    size_t done = pml.threaded ? 0 : finish_without_callbacks(count, requests, statuses);
    count -= done;
    requests += done;
    statuses = statuses == MPI_STATUSES_IGNORE ? statuses : statuses + done;
    /* Open MPI's own links each request to a counter, which is a fifth of a small message's cost. */
    if (!pml.threaded && wait_for_plain_requests(count, requests)) {
        for (size_t i = 0; i < count; i++) {
            ompi_request_t *request = requests[i];
            if (statuses != MPI_STATUSES_IGNORE)
                statuses[i] = request->req_status;
            requests[i] = MPI_REQUEST_NULL;
            if (request != &ompi_request_empty && request != MPI_REQUEST_NULL)
                request_release((struct pml_request *)request, false);
        }
        return OMPI_SUCCESS;
    }
    adapter_begin_wait();
    return adapter_end_wait(stock.req_wait_all(count, requests, statuses));
}

static int wait_some(size_t count, ompi_request_t **requests, int *done, int *indexes,
                     ompi_status_public_t *statuses)
{
    adapter_begin_wait();
    return adapter_end_wait(stock.req_wait_some(count, requests, done, indexes, statuses));
}

void pml_wrap_waits(void)
{
    stock = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_any = wait_any;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_wait_some = wait_some;
}

void pml_unwrap_waits(void)
{
    ompi_request_functions = stock;
}
