/* MPI requests. One lives until both its owner has freed it and libbelay is done with it. */
#pragma once

#include "libclient/core/adapter.h"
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

void requests_free_all(void);

/* `threaded` is pml.threaded, which a fast path has tested once and passes as a constant. */
static ALWAYS_INLINE int32_t add_to_count(volatile int32_t *count, int32_t amount, bool threaded)
{
    return threaded ? opal_atomic_add_fetch_32(count, amount) : (*(int32_t *)count += amount);
}

static ALWAYS_INLINE void request_init(struct pml_request *request, ompi_communicator_t *comm, bool receiving,
                                       bool persistent, bool threaded)
{
    OMPI_REQUEST_INIT(&request->mpi, persistent);
    add_to_count(&((opal_object_t *)comm)->obj_reference_count, 1, threaded);
    request->mpi.req_mpi_object.comm = comm;
    request->users = 1;
    request->receiving = receiving;
    request->packs = false;
    request->buffered = false;
}

/* Returns a request that its owner alone uses, or NULL. */
struct pml_request *request_new(ompi_communicator_t *comm, bool receiving, bool persistent);

void request_recycle(struct pml_request *request);

static ALWAYS_INLINE void request_release(struct pml_request *request, bool threaded)
{
    if (add_to_count(&request->users, -1, threaded) > 0)
        return;
    opal_object_t *comm = (opal_object_t *)request->mpi.req_mpi_object.comm;
    if (unlikely(threaded || request->packs || request->mpi.req_f_to_c_index != MPI_UNDEFINED ||
                 comm->obj_reference_count == 1)) {
        request_recycle(request);
        return;
    }
    add_to_count(&comm->obj_reference_count, -1, false);
    request->mpi.req_state = OMPI_REQUEST_INVALID;
    request->next_free = free_requests;
    free_requests = request;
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
static ALWAYS_INLINE void request_activate(struct pml_request *request, bool threaded)
{
    add_to_count(&request->users, 1, threaded);
    request->mpi.req_complete = REQUEST_PENDING;
    request->mpi.req_state = OMPI_REQUEST_ACTIVE;
}

bool request_is_ours(const ompi_request_t *request);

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
