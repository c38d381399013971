/* What a PMI-1 server does alike for every MPI_COMM_WORLD: reading requests, keeping keys, and answering
 * questions. Barriers, and the beginning and the end, are each server's own. */
#pragma once

#include "proto/launch/pmi_wire.h"

struct pmi_world {
    const char *name;
    uint32_t size, universe;
    void *entries; /* a tsearch tree of "key\0value\0" */
    uint32_t entry_count;
};

struct pmi_reader {
    size_t used;
    char line[PMI_LINE_MAX];
};

/* Reads once, without waiting, and passes each whole line on; one that is malformed, as a command. Returns 0,
 * -EAGAIN, -ECONNRESET at the end, or -EMSGSIZE for a line that is too long. */
int pmi_read(struct pmi_reader *reader, int fd, void (*serve)(void *context, const struct pmi_line *line),
             void *context);
/* A process waits for each answer before it asks again, so there is always room for it. `value` may be NULL.
 */
void pmi_answer(int fd, const char *command, int code, const char *value);

/* False if memory has run out. */
bool pmi_world_put(struct pmi_world *world, const char *key, const char *value);
void pmi_world_answer_get(const struct pmi_world *world, int fd, const char *key);
/* Returns whether it has answered. `program` is the asker's MPI_APPNUM. */
bool pmi_world_serve(struct pmi_world *world, int fd, const struct pmi_line *line, size_t program);
