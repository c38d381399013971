/* Storing one rank's image as it comes down a pipe: its memory goes to the pack, and the rest becomes its
 * recipe. These block. */
#pragma once

#include "ckptd/store/pack_writer.h"

#include <stdatomic.h>
#include <stdio.h>

struct image_sink {
    uint32_t rank;
    int pipe;
    _Atomic uint64_t *bytes_stored; /* counted up as it goes */
    /* Writes the CHUNK records for an IMAGE_TRACKED. */
    int (*put_tracked)(const struct image_record *record, FILE *recipe, struct reason *why);

    /* Results. image_sink_free() frees them. */
    struct prologue prologue;
    char *recipe;
    size_t recipe_bytes;
    struct reason why;
};

/* At once, while the job's files are as they were: reads the prologue, and adds their fingerprints. */
int image_sink_begin(struct image_sink *sink);
/* With no pack, it makes a recipe of the prologue alone. */
int image_sink_store(struct image_sink *sink, struct pack_writer *pack);
/* Makes the files that the rank has written durable. */
int image_sink_sync_files(struct image_sink *sink);
void image_sink_free(struct image_sink *sink);
