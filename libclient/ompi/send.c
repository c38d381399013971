#include "libclient/ompi/request.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

#include <stdlib.h>
#include <string.h>

struct buffered_send {
    struct belay_request core;
    void *copy;
};

static void free_buffered(struct belay_request *core)
{
    struct buffered_send *send = (struct buffered_send *)core;
    if (send->copy)
        mca_pml_base_bsend_request_free(send->copy);
    free(send);
}

int send_buffered(const struct belay_envelope *envelope, const struct belay_buffer *bytes)
{
    struct buffered_send *send = malloc(sizeof(*send));
    if (!send)
        return OMPI_ERR_OUT_OF_RESOURCE;
    send->core.on_done = free_buffered;
    send->copy = NULL;
    if (bytes->length > 0) {
        /* A failed try makes progress, which may free what earlier sends hold. */
        for (int tries = 0; tries < 2 && !send->copy; tries++)
            send->copy = mca_pml_base_bsend_request_alloc_buf(bytes->length);
        if (!send->copy) {
            free(send);
            return MPI_ERR_BUFFER;
        }
        if (bytes->copy)
            bytes->copy(bytes->base, 0, send->copy, bytes->length);
        else
            memcpy(send->copy, bytes->base, bytes->length);
    }
    struct belay_buffer copy = belay_bytes(send->copy, bytes->length);
    int result = belay_send(pml.endpoint, envelope, &copy, &send->core);
    if (result != 0)
        free_buffered(&send->core);
    return result < 0 ? pml_call_error(result) : OMPI_SUCCESS;
}

static ALWAYS_INLINE bool try_to_inject(const struct belay_envelope *envelope, const void *buffer,
                                        size_t count, ompi_datatype_t *type)
{
    struct belay_buffer bytes;
    return datatype_as_bytes(buffer, count, type, &bytes) && bytes.length <= pml.inject_max &&
           envelope->flags == 0 && belay_inject(pml.endpoint, envelope, bytes.base, bytes.length) == 0;
}

static int send_and_wait(const struct belay_envelope *envelope, const struct belay_buffer *bytes)
{
    struct belay_request request;
    request.on_done = NULL;
    int result = belay_send(pml.endpoint, envelope, bytes, &request);
    if (result < 0)
        return pml_call_error(result);
    for (unsigned steps = 0; !adapter_is_done(&request);)
        pml_wait_step(&steps);
    return pml_request_error(&request.status);
}

static NOINLINE int send_slowly(const struct belay_envelope *envelope, const void *buffer, size_t count,
                                ompi_datatype_t *type, mca_pml_base_send_mode_t mode)
{
    struct packer packer;
    struct belay_buffer bytes;
    bool packs = !datatype_as_bytes(buffer, count, type, &bytes);
    if (packs)
        bytes = packer_open(&packer, buffer, count, type, true);
    int error = mode == MCA_PML_BASE_SEND_BUFFERED ? send_buffered(envelope, &bytes)
                                                   : send_and_wait(envelope, &bytes);
    if (packs)
        packer_close(&packer);
    return error;
}

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    struct belay_envelope envelope = pml_envelope(comm, destination, tag, mode);
    if (likely(try_to_inject(&envelope, buffer, count, type)))
        return OMPI_SUCCESS;
    return send_slowly(&envelope, buffer, count, type, mode);
}

static struct pml_request *new_send(const struct belay_envelope *envelope, const void *buffer, size_t count,
                                    ompi_datatype_t *type, ompi_communicator_t *comm, bool persistent)
{
    struct pml_request *request = request_new(comm, false, persistent);
    if (!request)
        return NULL;
    request->envelope = *envelope;
    request->bytes = request_buffer(request, buffer, count, type);
    pml_fill_status(&request->mpi.req_status, &(struct belay_status){.data = envelope->data,
                                                                     .tag = envelope->tag,
                                                                     .length = request->bytes.length});
    return request;
}

static NOINLINE int isend_slowly(const struct belay_envelope *envelope, const void *buffer, size_t count,
                                 ompi_datatype_t *type, ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct pml_request *request = new_send(envelope, buffer, count, type, comm, false);
    if (!request)
        return OMPI_ERR_OUT_OF_RESOURCE;
    *handle = &request->mpi;
    request_activate(request, pml.threaded);
    return request_started(request, belay_send(pml.endpoint, envelope, &request->bytes, &request->core));
}

int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct belay_envelope envelope = pml_envelope(comm, destination, tag, mode);
    /* Sends that are over when the call returns all share one finished request. */
    *handle = &ompi_request_empty;
    if (likely(try_to_inject(&envelope, buffer, count, type)))
        return OMPI_SUCCESS;
    if (mode == MCA_PML_BASE_SEND_BUFFERED)
        return send_slowly(&envelope, buffer, count, type, mode);
    return isend_slowly(&envelope, buffer, count, type, comm, handle);
}

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct belay_envelope envelope = pml_envelope(comm, destination, tag, mode);
    struct pml_request *request = new_send(&envelope, buffer, count, type, comm, true);
    if (!request)
        return OMPI_ERR_OUT_OF_RESOURCE;
    request->buffered = mode == MCA_PML_BASE_SEND_BUFFERED;
    belay_send_init(pml.endpoint, &envelope, &request->bytes, &request->core);
    *handle = &request->mpi;
    return OMPI_SUCCESS;
}
