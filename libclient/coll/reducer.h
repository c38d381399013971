/* A reduction that has been checked, and is ready to apply. */
#pragma once

#include "libclient/coll/kernels.h"
#include "proto/base/macros.h"

struct reducer {
    kernel_fn kernel; /* NULL for the user's function */
    belay_reduce_fn function;
    void *context;
    size_t size;   /* of an element */
    bool is_exact; /* neither order nor grouping can change the result */
};

/* Returns NULL, or what is wrong with the reduction. */
const char *reducer_init(struct reducer *reducer, const struct belay_reduction *reduction);

/* `length` is in bytes. For the user's function, `to` must not be `left`. */
void reducer_apply(const struct reducer *reducer, const void *left, const void *right, void *to,
                   size_t length);

/* "AVX-512", "AVX2" or "SSE2". */
const char *reducer_instruction_set(void);
