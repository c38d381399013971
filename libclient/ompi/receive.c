#include "libclient/ompi/request.h"

#include <ompi/message/message.h>

/* A blocking receive: by selector, or else of a claimed message. */
static ALWAYS_INLINE int receive_and_wait(const struct belay_selector *selector,
                                          struct belay_message *claimed, void *buffer, size_t count,
                                          ompi_datatype_t *type, ompi_status_public_t *status)
{
    struct packer packer;
    struct belay_buffer bytes;
    bool packs = !datatype_as_bytes(buffer, count, type, &bytes);
    if (unlikely(packs))
        bytes = packer_open(&packer, buffer, count, type, false);
    struct belay_request request;
    request.on_done = NULL;
    int result = selector ? belay_recv(pml.endpoint, selector, &bytes, &request)
                          : belay_recv_claimed(claimed, &bytes, &request);
    for (unsigned steps = 0; result == 0 && !adapter_is_done(&request);)
        pml_wait_step(&steps);
    if (unlikely(packs))
        packer_close(&packer);
    if (status != MPI_STATUS_IGNORE)
        pml_fill_status(status, &request.status);
    return likely(request.status.error == 0) ? OMPI_SUCCESS : pml_request_error(&request.status);
}

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
             ompi_communicator_t *comm, ompi_status_public_t *status)
{
    struct belay_selector selector = pml_selector(comm, source, tag);
    return receive_and_wait(&selector, NULL, buffer, count, type, status);
}

static NOINLINE int irecv_slowly(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                                 ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct pml_request *request = request_new(comm, true, false);
    if (unlikely(!request))
        return OMPI_ERR_OUT_OF_RESOURCE;
    struct belay_selector selector = pml_selector(comm, source, tag);
    struct belay_buffer bytes = request_buffer(request, buffer, count, type);
    *handle = &request->mpi;
    request_activate(request, pml.threaded);
    return request_started(request, belay_recv(pml.endpoint, &selector, &bytes, &request->core));
}

int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
              ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct pml_request *request = pml.threaded ? NULL : free_requests;
    struct belay_buffer bytes;
    if (unlikely(!request || !datatype_as_bytes(buffer, count, type, &bytes) || !pml_knows(comm, source)))
        return irecv_slowly(buffer, count, type, source, tag, comm, handle);
    struct belay_selector selector = pml_selector(comm, source, tag);
    free_requests = request->next_free;
    request_init(request, comm, true, false, false);
    request_activate(request, false);
    request->mpi.req_status.MPI_ERROR = MPI_SUCCESS;
    *handle = &request->mpi;
    return request_started(request, belay_recv(pml.endpoint, &selector, &bytes, &request->core));
}

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                   ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct pml_request *request = request_new(comm, true, true);
    if (!request)
        return OMPI_ERR_OUT_OF_RESOURCE;
    struct belay_selector selector = pml_selector(comm, source, tag);
    struct belay_buffer bytes = request_buffer(request, buffer, count, type);
    belay_recv_init(pml.endpoint, &selector, &bytes, &request->core);
    *handle = &request->mpi;
    return OMPI_SUCCESS;
}

/* Looks once, with no progress. With `handle`, it claims what it finds. */
static int look(int source, int tag, ompi_communicator_t *comm, int *matched, ompi_message_t **handle,
                ompi_status_public_t *status)
{
    struct belay_selector selector = pml_selector(comm, source, tag);
    struct belay_status found;
    struct belay_message *claimed;
    int result = belay_probe(pml.endpoint, &selector, &found, handle ? &claimed : NULL);
    *matched = result > 0;
    if (handle)
        *handle = MPI_MESSAGE_NULL;
    if (result <= 0)
        return result < 0 ? pml_call_error(result) : OMPI_SUCCESS;
    if (status != MPI_STATUS_IGNORE)
        pml_fill_status(status, &found);
    if (!handle)
        return OMPI_SUCCESS;
    ompi_message_t *message = ompi_message_alloc();
    if (!message)
        return OMPI_ERR_OUT_OF_RESOURCE;
    OBJ_RETAIN(comm);
    message->comm = comm;
    message->req_ptr = claimed;
    message->peer = (int)found.data;
    message->count = found.length;
    *handle = message;
    return OMPI_SUCCESS;
}

int pml_improbe(int source, int tag, ompi_communicator_t *comm, int *matched, ompi_message_t **message,
                ompi_status_public_t *status)
{
    int error = look(source, tag, comm, matched, message, status);
    if (error != OMPI_SUCCESS || *matched)
        return error;
    opal_progress();
    return look(source, tag, comm, matched, message, status);
}

int pml_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status)
{
    int matched, error;
    for (unsigned steps = 0;
         (error = look(source, tag, comm, &matched, message, status)) == OMPI_SUCCESS && !matched;)
        pml_wait_step(&steps);
    return error;
}

int pml_iprobe(int source, int tag, ompi_communicator_t *comm, int *matched, ompi_status_public_t *status)
{
    return pml_improbe(source, tag, comm, matched, NULL, status);
}

int pml_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return pml_mprobe(source, tag, comm, NULL, status);
}

static struct belay_message *take_message(ompi_message_t **handle)
{
    ompi_message_t *message = *handle;
    struct belay_message *claimed = message->req_ptr;
    OBJ_RELEASE(message->comm);
    ompi_message_return(message);
    *handle = MPI_MESSAGE_NULL;
    return claimed;
}

int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
               ompi_request_t **handle)
{
    struct pml_request *request = request_new((*message)->comm, true, false);
    if (!request)
        return OMPI_ERR_OUT_OF_RESOURCE;
    struct belay_buffer bytes = request_buffer(request, buffer, count, type);
    *handle = &request->mpi;
    request_activate(request, pml.threaded);
    return request_started(request, belay_recv_claimed(take_message(message), &bytes, &request->core));
}

int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_status_public_t *status)
{
    return receive_and_wait(NULL, take_message(message), buffer, count, type, status);
}
