/* Aggregators' buffers. One is kept between accesses, since a new one costs a fault for each page, in every
 * member that touches it. These need the gate. */
#pragma once

#include "proto/base/macros.h"

struct buffer {
    char *bytes; /* NULL for lack of memory */
    size_t length;
    bool is_shared; /* unless the user's shared memory is used up: then members send messages */
};

struct buffer buffer_take(size_t length);
void buffer_give_back(struct buffer buffer);
