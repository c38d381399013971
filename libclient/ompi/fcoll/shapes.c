/* From Open MPI's own description of a datatype, which is loops too, so that nothing is expanded. */
#include "libclient/ompi/fcoll/fcoll.h"

#include <opal/datatype/opal_datatype_internal.h>

#include <errno.h>
#include <stdlib.h>

/* A loop's end becomes an empty run. Displacements within a loop are those of its first repeat. */
static struct belay_run run_of(const dt_elem_desc_t *entry)
{
    const ddt_elem_desc_t *element = &entry->elem;
    if (element->common.type == OPAL_DATATYPE_LOOP)
        return (struct belay_run){
            .stride = entry->loop.extent, entry->loop.loops, .nested = entry->loop.items};
    if (element->common.type == OPAL_DATATYPE_END_LOOP || !(element->common.flags & OPAL_DATATYPE_FLAG_DATA))
        return (struct belay_run){0};
    return (struct belay_run){element->disp, element->extent, element->count,
                              .length = element->blocklen *
                                        opal_datatype_basicDatatypes[element->common.type]->size};
}

int shape_of_type(const ompi_datatype_t *type, struct belay_shape **shape)
{
    const opal_datatype_t *layout = &type->super;
    const dt_type_desc_t *description = layout->opt_desc.used > 0 ? &layout->opt_desc : &layout->desc;
    struct belay_run *runs = calloc(description->used + 1, sizeof(*runs));
    if (!runs)
        return -ENOMEM;
    for (size_t i = 0; i < description->used; i++)
        runs[i] = run_of(&description->desc[i]);
    int error = belay_shape_runs(runs, description->used, layout->ub - layout->lb, shape);
    free(runs);
    return error;
}

int shape_of_view(const ompio_file_t *owner, struct belay_shape **shape)
{
    if (owner->f_flags & OMPIO_DATAREP_NATIVE)
        return shape_of_type(owner->f_filetype, shape);
    /* In external32 some types have other sizes, which OMPIO's list has taken into account. */
    struct belay_piece *pieces = calloc((size_t)owner->f_iov_count + 1, sizeof(*pieces));
    if (!pieces)
        return -ENOMEM;
    for (uint32_t i = 0; i < owner->f_iov_count; i++)
        pieces[i] =
            (struct belay_piece){(intptr_t)owner->f_decoded_iov[i].iov_base, owner->f_decoded_iov[i].iov_len};
    int error = belay_shape_list(pieces, owner->f_iov_count, owner->f_view_extent, shape);
    free(pieces);
    return error;
}
