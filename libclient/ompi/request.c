#include "libclient/ompi/request.h"

#include <errno.h>
#include <stdlib.h>

struct pml_request *free_requests;
opal_mutex_t free_requests_lock = OPAL_MUTEX_STATIC_INIT;

static ALWAYS_INLINE void release(struct pml_request *request)
{
    if (OPAL_THREAD_ADD_FETCH32(&request->users, -1) > 0)
        return;
    OMPI_REQUEST_FINI(&request->mpi);
    if (unlikely(request->packs))
        packer_close(&request->packer);
    OBJ_RELEASE(request->mpi.req_mpi_object.comm);
    OPAL_THREAD_LOCK(&free_requests_lock);
    request->next_free = free_requests;
    free_requests = request;
    OPAL_THREAD_UNLOCK(&free_requests_lock);
}

static int free_request(ompi_request_t **handle)
{
    release((struct pml_request *)*handle);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *handle, int complete)
{
    (void)complete;
    struct pml_request *request = (struct pml_request *)handle;
    /* A cancelled request is complete at once: osc/pt2pt frees what its callback uses right afterwards. */
    if (!REQUEST_COMPLETE(handle) && belay_cancel(&request->core) == 0)
        while (!belay_is_done(&request->core) && belay_progress(pml.endpoint) >= 0)
            continue;
    return OMPI_SUCCESS;
}

struct pml_request *request_allocate(void)
{
    struct pml_request *request = aligned_alloc(CACHE_LINE, round_up(sizeof(*request), CACHE_LINE));
    if (!request)
        return NULL;
    OBJ_CONSTRUCT(&request->mpi, ompi_request_t);
    request->mpi.req_type = OMPI_REQUEST_PML;
    request->mpi.req_start = pml_start;
    request->mpi.req_free = free_request;
    request->mpi.req_cancel = cancel_request;
    request->core.on_done = request_on_done;
    return request;
}

void requests_free_all(void)
{
    while (free_requests) {
        struct pml_request *request = free_requests;
        free_requests = request->next_free;
        OBJ_DESTRUCT(&request->mpi);
        free(request);
    }
}

static ALWAYS_INLINE void complete(struct pml_request *request, const struct belay_status *outcome)
{
    ompi_status_public_t *status = &request->mpi.req_status;
    if (request->receiving)
        pml_fill_status(status, outcome);
    status->_cancelled = outcome->error == -ECANCELED;
    status->MPI_ERROR = likely(outcome->error == 0) ? MPI_SUCCESS : pml_request_error(outcome);
    ompi_request_complete(&request->mpi, true);
    release(request);
}

void request_on_done(struct belay_request *core)
{
    complete(CONTAINER_OF(core, struct pml_request, core), &core->status);
}

int pml_start(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        struct pml_request *request = (struct pml_request *)requests[i];
        if (!request || request->mpi.req_type != OMPI_REQUEST_PML)
            continue;
        if (request->mpi.req_state == OMPI_REQUEST_ACTIVE && !belay_is_done(&request->core))
            return MPI_ERR_REQUEST;
        int error = request->buffered ? send_buffered(&request->envelope, &request->bytes) : OMPI_SUCCESS;
        if (error != OMPI_SUCCESS)
            return error;
        request_activate(request);
        request_started(request, request->buffered ? BELAY_DONE : belay_start(&request->core));
    }
    return OMPI_SUCCESS;
}
