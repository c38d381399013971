#include "proto/launch/pmi_world.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define MPICH_VALUE_MAX 1024 /* its client has no room for more */

int pmi_read(struct pmi_reader *reader, int fd, void (*serve)(void *context, const struct pmi_line *line),
             void *context)
{
    ssize_t got = recv(fd, reader->line + reader->used, sizeof(reader->line) - reader->used, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
    reader->used += (size_t)got;
    for (char *end; (end = memchr(reader->line, '\n', reader->used));) {
        *end++ = '\0';
        struct pmi_line line;
        if (!pmi_parse(reader->line, &line))
            line = (struct pmi_line){.count = 1, .words = {{"cmd", reader->line}}};
        serve(context, &line);
        reader->used -= (size_t)(end - reader->line);
        memmove(reader->line, end, reader->used);
    }
    return reader->used < sizeof(reader->line) ? 0 : -EMSGSIZE;
}

void pmi_answer(int fd, const char *command, int code, const char *value)
{
    char line[PMI_LINE_MAX];
    snprintf(line, sizeof(line), "cmd=%s rc=%d%s%.*s\n", command, code, value ? " value=" : "", PMI_VALUE_MAX,
             value ? value : "");
    send(fd, line, strlen(line), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

bool pmi_world_put(struct pmi_world *world, const char *key, const char *value)
{
    char *entry = malloc(strlen(key) + strlen(value) + 2);
    if (!entry)
        return false;
    stpcpy(stpcpy(entry, key) + 1, value);
    char **slot = tsearch(entry, &world->entries, compare_keys);
    if (!slot) {
        free(entry);
    } else if (*slot != entry) {
        free(*slot);
        *slot = entry;
    } else {
        world->entry_count++;
    }
    return slot;
}

/* Each process is told that it is alone on its node, so that the MPI shares no memory behind Belay's back. */
void pmi_world_answer_get(const struct pmi_world *world, int fd, const char *key)
{
    char mapping[64], **slot = tfind(key, &world->entries, compare_keys);
    snprintf(mapping, sizeof(mapping), "(vector,(0,%u,1))", world->size);
    const char *value = strcmp(key, "PMI_process_mapping") == 0 ? mapping
                        : slot                                  ? *slot + strlen(key) + 1
                                                                : NULL;
    pmi_answer(fd, "get_result", value ? 0 : -1, value);
}

bool pmi_world_serve(struct pmi_world *world, int fd, const struct pmi_line *line, size_t program)
{
    const char *command = pmi_word(line, "cmd");
    char text[128] = "";
    if (strcmp(command, "get") == 0)
        pmi_world_answer_get(world, fd, pmi_word(line, "key"));
    else if (strcmp(command, "put") == 0)
        pmi_answer(fd, "put_result",
                   pmi_world_put(world, pmi_word(line, "key"), pmi_word(line, "value")) ? 0 : -1, NULL);
    else if (strcmp(command, "get_maxes") == 0)
        snprintf(text, sizeof(text), "maxes kvsname_max=%d keylen_max=%d vallen_max=%d", PMI_NAME_MAX,
                 PMI_KEY_MAX, MPICH_VALUE_MAX);
    else if (strcmp(command, "get_universe_size") == 0)
        snprintf(text, sizeof(text), "universe_size size=%u", world->universe);
    else if (strcmp(command, "get_appnum") == 0)
        snprintf(text, sizeof(text), "appnum appnum=%zu", program);
    else if (strcmp(command, "get_my_kvsname") == 0)
        snprintf(text, sizeof(text), "my_kvsname kvsname=%s", world->name);
    else
        return false;
    if (text[0] != '\0')
        pmi_answer(fd, text, 0, NULL);
    return true;
}
