/* PMIx's packing, which libpmix does only once it is initialised. Open MPI 5 uses it for the groups of an
 * intercommunicator. Every rank is on the same architecture, so values are stored as they are. */
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <pmix.h>
#pragma GCC visibility pop

/* 0 for a type that is not of one size. */
static size_t size_of(pmix_data_type_t type)
{
    if (type == PMIX_PROC)
        return sizeof(pmix_proc_t);
    if (type == PMIX_INT || type == PMIX_INT32 || type == PMIX_UINT32)
        return sizeof(uint32_t);
    return type == PMIX_SIZE || type == PMIX_UINT64 ? sizeof(uint64_t) : 0;
}

/* Nothing has been unpacked from it yet. */
static bool append(pmix_data_buffer_t *buffer, const void *bytes, size_t length)
{
    if (buffer->bytes_used + length > buffer->bytes_allocated) {
        char *larger = realloc(buffer->base_ptr, 2 * (buffer->bytes_used + length));
        if (!larger)
            return false;
        *buffer = (pmix_data_buffer_t){larger, larger + buffer->bytes_used, larger,
                                       2 * (buffer->bytes_used + length), buffer->bytes_used};
    }
    buffer->pack_ptr = mempcpy(buffer->pack_ptr, bytes, length);
    buffer->bytes_used += length;
    return true;
}

pmix_status_t PMIx_Data_pack(const pmix_proc_t *target, pmix_data_buffer_t *buffer, void *values,
                             int32_t count, pmix_data_type_t type)
{
    (void)target;
    const char *text = type == PMIX_STRING && count == 1 ? *(char **)values : NULL;
    if (!text && size_of(type) == 0)
        return PMIX_ERR_NOT_SUPPORTED;
    /* What follows a name's end is whatever the stack held, and a replay would not send that again. */
    for (pmix_proc_t *proc = values; type == PMIX_PROC && proc < (pmix_proc_t *)values + count; proc++)
        memset(strchr(proc->nspace, '\0'), 0, sizeof(proc->nspace) - strlen(proc->nspace));
    return append(buffer, text ? text : values, text ? strlen(text) + 1 : size_of(type) * (size_t)count)
               ? PMIX_SUCCESS
               : PMIX_ERR_NOMEM;
}

pmix_status_t PMIx_Data_unpack(const pmix_proc_t *source, pmix_data_buffer_t *buffer, void *values,
                               int32_t *count, pmix_data_type_t type) // NOLINT: PMIx's signature
{
    (void)source;
    bool is_text = type == PMIX_STRING && *count == 1;
    size_t left = (size_t)(buffer->pack_ptr - buffer->unpack_ptr);
    size_t length = is_text ? strnlen(buffer->unpack_ptr, left) + 1 : size_of(type) * (size_t)*count;
    if (length == 0 || length > left)
        return length == 0 ? PMIX_ERR_NOT_SUPPORTED : PMIX_ERR_UNPACK_READ_PAST_END_OF_BUFFER;
    if (!is_text)
        memcpy(values, buffer->unpack_ptr, length);
    else if (!(*(char **)values = strdup(buffer->unpack_ptr)))
        return PMIX_ERR_NOMEM;
    buffer->unpack_ptr += length;
    return PMIX_SUCCESS;
}
