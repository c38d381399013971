/* The one job that a ckptd serves, and its two connections: to `belay run` and to the daemon. */
#pragma once

#include "proto/base/environment.h"
#include "proto/control/hello.h"
#include "proto/launch/channel.h"

#include <ev.h>
#include <stdio.h>

enum tracking {
    TRACKING_ON,
    TRACKING_OFF,
    TRACKING_CHECKED, /* what seems unwritten is hashed as well */
};

struct job {
    struct control_job description;
    const struct layout *_Atomic layout; /* a move replaces it, and the old one stays valid */
    uint64_t network;                    /* as in its card, once it has one */
    uint64_t start;                      /* see channel_start */
    uint32_t first_start;                /* the same */
    bool arrives;                        /* the same */
    uint32_t first_rank, end_rank;       /* this node's */
    bool run_is_gone;
    bool is_closed;             /* no other node needs this one any more, or ever can */
    uint32_t committed_attempt; /* the last of this start, or 0 */
    uint32_t attempt;           /* that is under way */
    enum tracking tracking;
    uint64_t buffer_bytes; /* for each process's changed pages, or 0 for the default */
    bool stdin_is_file;
    bool gathers;       /* see channel_start */
    uint64_t log_bytes; /* the same */
    const char *directory;
    const struct job_site *site;
    const struct rank_ties *ties; /* of the generation that it was restored from */
    struct manifest base;         /* the last generation, with only the parts that CHANNEL_PARTS has given */
    uint32_t *put_back_before;    /* as in CHANNEL_PUT_BACK */
    size_t put_back_before_count;
    enum copies_verdict copies;
    uint32_t files_flags;           /* see channel_start */
    const char *local_root;         /* or "" */
    uint16_t first_port, last_port; /* that the daemon's settings allow, or zeros for any */
    struct channel_ports own_ports, group_ports[CODE_GROUP_MAX];
    _Atomic uint64_t bytes_stored; /* or copied, since the last heartbeat */
    struct programs programs;
    const char *tag;     /* a pattern, or "" */
    char root[PATH_MAX]; /* of the installed tree */
    char daemon_address[SOCKET_ADDRESS_MAX];
    int daemon; /* -1 while it is away */
    struct greeting greeting;
};

extern struct job job;

static inline bool job_is_restored(void)
{
    return job.description.flags & JOB_RESTORED;
}

/* "cannot restart from checkpoint 3", or its like. */
const char *job_restore_failure(struct reason *room);

/* Fills in a pattern of programs.h for one of this node's ranks. */
void job_expand(const char *pattern, uint32_t rank, int stream, char *text, size_t capacity);

/* The channel's one reader passes each frame on from the loop, and NULL when `belay run` has gone. `on_frame`
 * may take the body. To go on with another file under the channel's number, call this again with NULL. */
void job_listen(void (*on_frame)(struct channel_frame *frame));

/* Gives the last CHANNEL_SHARED, followed by a NUL; its length is 0 if there is none. The caller frees it. */
char *job_unpack_shared(size_t *length);

/* A closed connection shows at its next read, so these report nothing. */
void tell_run(enum channel_type type, int value, const void *body, size_t length);
/* Never waits. It says nothing if the channel is busy, which is as good a sign of life. */
void tell_run_of_life(void);
void tell_daemon(const struct control_message *message);

/* The first node joins in the heartbeat on the directory, since `belay run` may be stopped while the job is
 * not. `token` is 0 until that has the lock. */
void job_keep_lock(uint64_t token);

/* Of something on this node. */
void notify(const char *text);
/* Of something that every node knows, and the first one says. */
void notify_of_job(const char *format, ...) PRINTF_LIKE(1);

/* For memory without which ckptd cannot go on. It exits if there is none, and its ranks die with it. */
void *must_allocate(size_t count, size_t size);
FILE *must_open_memory(char **bytes, size_t *length);
