/* Storing one rank's image as it comes down a pipe. It blocks, so ckptd gives it a thread. */
#pragma once

#include "proto/manifest.h"
#include "proto/prologue.h"

#include <stdatomic.h>

struct image_sink {
    const char *directory;
    uint32_t generation;
    uint32_t rank;
    int pipe;
    _Atomic uint64_t *bytes_stored; /* counted up as it goes */

    /* Results. The caller frees the prologue. */
    struct prologue prologue;
    struct manifest_part part;
    struct reason why;
};

/* Makes the image durable, and with it the files that the rank had open for writing. Closes the pipe. */
int image_sink_run(struct image_sink *sink);
