/* Checking a generation against its checksums. */
#pragma once

#include "ckptd/store/chunk_index.h"
#include "proto/image/manifest.h"

/* Everything but the chunks, which a restart checks as it loads them. */
int verify_files(const char *directory, const struct manifest *manifest, struct reason *why);

struct verification {
    struct chunk_index whole; /* so that what generations share is read once */
    void (*on_progress)(uint64_t bytes_read);
    bool repairs;
    /* Of damage that parity makes up for. `error` is of the repair, if there was one. */
    void (*on_damage)(const char *path, const char *where, int error);
};

int verify_chunks(struct verification *verification, const char *directory, const struct manifest *manifest,
                  struct reason *why);
/* The pack's header and parity. A repair takes its chunks to be right, so all that are in use must have
 * passed. */
void verify_parity(const struct verification *verification, const char *directory, struct pack_id id);
