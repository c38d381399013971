#include "libclient/ompi/request.h"

#include <errno.h>
#include <stdlib.h>

struct pml_request *free_requests;
static opal_mutex_t free_requests_lock = OPAL_MUTEX_STATIC_INIT;

void request_recycle(struct pml_request *request)
{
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
    struct pml_request *request = (struct pml_request *)*handle;
    *handle = MPI_REQUEST_NULL;
    request_release(request, pml.threaded);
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

static struct pml_request *allocate(void)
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

struct pml_request *request_new(ompi_communicator_t *comm, bool receiving, bool persistent)
{
    OPAL_THREAD_LOCK(&free_requests_lock);
    struct pml_request *request = free_requests;
    if (request)
        free_requests = request->next_free;
    OPAL_THREAD_UNLOCK(&free_requests_lock);
    if (!request && !(request = allocate()))
        return NULL;
    request_init(request, comm, receiving, persistent, pml.threaded);
    request->mpi.req_status = ompi_status_empty;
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

static NOINLINE void complete(struct pml_request *request)
{
    const struct belay_status *outcome = &request->core.status;
    ompi_status_public_t *status = &request->mpi.req_status;
    status->_cancelled = outcome->error == -ECANCELED;
    status->MPI_ERROR = outcome->error == 0 ? MPI_SUCCESS : pml_request_error(outcome);
    if (status->MPI_ERROR != MPI_SUCCESS && !pml.threaded)
        pml.any_request_failed = true;
    ompi_request_complete(&request->mpi, true);
    request_release(request, pml.threaded);
}

void request_on_done(struct belay_request *core)
{
    struct pml_request *request = CONTAINER_OF(core, struct pml_request, core);
    ompi_request_t *mpi = &request->mpi;
    if (request->receiving)
        pml_fill_status(&mpi->req_status, &core->status);
    if (unlikely(pml.threaded || core->status.error != 0 || mpi->req_complete_cb ||
                 mpi->req_complete != REQUEST_PENDING)) {
        complete(request);
        return;
    }
    /* Nobody has to be told. */
    mpi->req_status._cancelled = 0;
    mpi->req_status.MPI_ERROR = MPI_SUCCESS;
    mpi->req_complete = REQUEST_COMPLETED;
    request_release(request, false);
}

bool request_is_ours(const ompi_request_t *request)
{
    return request->req_free == free_request;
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
        request_activate(request, pml.threaded);
        request_started(request, request->buffered ? BELAY_DONE : belay_start(&request->core));
    }
    return OMPI_SUCCESS;
}
