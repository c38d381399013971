/* The predefined reductions. kernels.c is compiled once for each instruction set, and all give the same bits.
 */
#pragma once

#include <belay/coll.h>

#define TYPE_COUNT (BELAY_DOUBLE_DOUBLE + 1)
#define ELEMENT_MAX 32

/* to[i] = left[i] op right[i]. `to` may be either operand, and nothing need be aligned. */
typedef void (*kernel_fn)(const void *left, const void *right, void *to, size_t count);

struct type_kernels {
    size_t size;
    kernel_fn by_op[BELAY_USER_OP]; /* NULL where the operation is not for this type */
};

extern const struct type_kernels kernels_sse2[TYPE_COUNT], kernels_avx2[TYPE_COUNT],
    kernels_avx512[TYPE_COUNT];
