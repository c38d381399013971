/* MPI buffers as the plain bytes that libbelay-coll moves. Data with gaps is packed when the call starts and
 * unpacked when it ends, since Open MPI's datatype engine must run on an application thread. */
#pragma once

#include <ompi_config.h>

#include <ompi/datatype/ompi_datatype.h>

#include "proto/base/macros.h"

#include <belay/coll.h>

enum stage_use {
    STAGE_READ = 1,
    STAGE_WRITTEN = 2,
    /* The copy keeps the type's layout, as the kernels want for pairs such as MPI_DOUBLE_INT. */
    STAGE_WITH_GAPS = 4,
};

struct stage {
    char *copy; /* NULL if the caller's buffer serves */
    size_t *arrays;
    bool lacks_memory;
    unsigned use;
    char *buffer;
    ompi_datatype_t *type;
    size_t written; /* elements, from the start */
    /* For a buffer of blocks. MPI has the caller keep these until the end. */
    int blocks;
    const int *counts, *displacements;
};

static inline void stage_init(struct stage *stage)
{
    stage->copy = NULL;
    stage->arrays = NULL;
    stage->lacks_memory = false;
}

static inline bool type_is_dense(const ompi_datatype_t *type)
{
    unsigned dense = OPAL_DATATYPE_FLAG_NO_GAPS | OPAL_DATATYPE_FLAG_CONTIGUOUS;
    return (type->super.flags & dense) == dense;
}

static inline ptrdiff_t type_extent(const ompi_datatype_t *type)
{
    return type->super.ub - type->super.lb;
}

void *stage_copy(struct stage *stage, const void *buffer, size_t count, ompi_datatype_t *type, unsigned use);

/* Each returns the bytes to use. MPI_IN_PLACE gives BELAY_IN_PLACE, whatever the rest. */
static inline void *stage_open(struct stage *stage, const void *buffer, size_t count, ompi_datatype_t *type,
                               unsigned use)
{
    if (buffer == MPI_IN_PLACE)
        return BELAY_IN_PLACE;
    return likely(type_is_dense(type)) ? (char *)buffer + type->super.true_lb
                                       : stage_copy(stage, buffer, count, type, use);
}

struct mpi_blocks {
    const void *buffer;
    const int *counts, *displacements;
    ompi_datatype_t *type;
};

void *stage_open_blocks(struct stage *stage, struct mpi_blocks given, int count, unsigned use,
                        struct belay_blocks *blocks);

/* Sets `lengths` to the counts, and returns their sum. */
size_t stage_counts(struct stage *stage, const int *counts, int count, struct belay_blocks *blocks);

void stage_close_slowly(struct stage *stage, bool has_succeeded);

static inline void stage_close(struct stage *stage, bool has_succeeded)
{
    if (unlikely(stage->copy || stage->arrays))
        stage_close_slowly(stage, has_succeeded);
}

void type_pack(const void *buffer, size_t count, ompi_datatype_t *type, void *packed);
void type_unpack(void *buffer, size_t count, ompi_datatype_t *type, const void *packed);
