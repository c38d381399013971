/* MPI requests. One lives until both its owner has freed it and libbelay is done with it. */
#pragma once

#include "libclient/ompi/datatype.h"

struct pml_request {
    ompi_request_t mpi;
    struct pml_request *next_free;
    volatile int32_t users;
    bool receiving;
    bool packs;    /* `packer` is open */
    bool buffered; /* a persistent MPI_Bsend, which never uses `core` itself */
    struct belay_request core;
    /* For `buffered`. */
    struct belay_envelope envelope;
    struct belay_buffer bytes;
    struct packer packer;
};

extern struct pml_request *free_requests __attribute__((visibility("hidden")));
extern opal_mutex_t free_requests_lock __attribute__((visibility("hidden")));

struct pml_request *request_allocate(void);
void requests_free_all(void);

/* Returns a request that its owner alone uses, or NULL. */
static ALWAYS_INLINE struct pml_request *request_new(ompi_communicator_t *comm, bool receiving,
                                                     bool persistent)
{
    OPAL_THREAD_LOCK(&free_requests_lock);
    struct pml_request *request = free_requests;
    if (likely(request))
        free_requests = request->next_free;
    OPAL_THREAD_UNLOCK(&free_requests_lock);
    if (unlikely(!request) && !(request = request_allocate()))
        return NULL;
    OMPI_REQUEST_INIT(&request->mpi, persistent);
    OBJ_RETAIN(comm);
    request->mpi.req_mpi_object.comm = comm;
    request->mpi.req_status.MPI_ERROR = MPI_SUCCESS;
    request->mpi.req_status._cancelled = 0;
    request->users = 1;
    request->receiving = receiving;
    request->buffered = false;
    return request;
}

static ALWAYS_INLINE struct belay_buffer request_buffer(struct pml_request *request, const void *buffer,
                                                        size_t count, ompi_datatype_t *type)
{
    struct belay_buffer bytes;
    request->packs = !datatype_as_bytes(buffer, count, type, &bytes);
    return unlikely(request->packs) ? packer_open(&request->packer, buffer, count, type, !request->receiving)
                                    : bytes;
}

/* Call before handing it to libbelay, and request_started() with the result. */
static ALWAYS_INLINE void request_activate(struct pml_request *request)
{
    OPAL_THREAD_ADD_FETCH32(&request->users, 1);
    request->mpi.req_complete = REQUEST_PENDING;
    request->mpi.req_state = OMPI_REQUEST_ACTIVE;
}

void request_on_done(struct belay_request *core);

/* A request that could not start finishes with its error, so the wait reports it. */
static ALWAYS_INLINE int request_started(struct pml_request *request, int result)
{
    if (result != 0)
        request_on_done(&request->core);
    return OMPI_SUCCESS;
}

/* Copies the message into the buffer that MPI_Buffer_attach gave, and sends it from there. */
int send_buffered(const struct belay_envelope *envelope, const struct belay_buffer *bytes);
