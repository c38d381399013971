#pragma once

#include "libclient/core/layer_messages.h"
#include "libclient/io/shape.h"
#include "proto/base/list.h"

#define IO_ENDPOINT (BELAY_ENDPOINTS_MAX - 4)

struct belay_file {
    struct belay_group *group;
    int fd;
    int open_flags;
    bool is_adopted, is_on_nfs;
    int64_t displacement;
    const struct belay_shape *view;

    /* These need the gate. */
    struct belay_file_hints hints;
    bool hints_are_shared;
    struct list operations; /* the first is under way */
    struct belay_file_counts counts;

    char name[];
};

extern struct layer_endpoint io_layer __attribute__((visibility("hidden")));
