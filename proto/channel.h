/* The byte stream between `belay run` and ckptd. A frame is a header and up to CHANNEL_BODY_MAX bytes. */
#pragma once

#include "proto/control.h"

#define CHANNEL_VERSION 1
#define CHANNEL_BODY_MAX (8 * MIB) /* above any command line that Linux accepts */
#define CHANNEL_INPUT_MAX (32 * KIB)
#define CHANNEL_FD 3 /* ckptd's end */
#define CHANNEL_LOCK_FD \
    4 /* the directory's lock (or /dev/null), which ckptd keeps until its ranks are dead */

/* "value" is the header's; the rest is the body. */
enum channel_type {
    /* To ckptd. */
    CHANNEL_START = 1,  /* channel_start, then strings: the directory and the arguments */
    CHANNEL_INPUT,      /* bytes for rank 0; none at the end of input */
    CHANNEL_SIGNAL,     /* value: pass this signal on */
    CHANNEL_TERMINATE,  /* value: end the job with this signal */
    CHANNEL_CHECKPOINT, /* take one */
    CHANNEL_PREPARED,   /* value: the generation; or a negative errno, and text */
    CHANNEL_COMMITTED,  /* value: 0; or a negative errno, and text */

    /* To `belay run`. */
    CHANNEL_STARTED,      /* value: the ranks' process group */
    CHANNEL_OUTPUT,       /* value: 1 or 2; bytes */
    CHANNEL_INPUT_WANTED, /* send one INPUT */
    CHANNEL_NOTICE,       /* text for the user */
    CHANNEL_PREPARE,      /* the job's description: make a directory for its next generation */
    CHANNEL_STORED,       /* a manifest_part for each file, all of them durable */
    CHANNEL_ENDED,        /* the checkpoint is over, committed or not */
    CHANNEL_COUNTERS,     /* the job's, at its end */
    CHANNEL_FINISHED,     /* value: the job's exit status; text, unless all went well */
};

enum binding {
    BINDING_DEFAULT,
    BINDING_NONE,
    BINDING_CORE,
    BINDING_SOCKET,
};

struct channel_start {
    uint32_t version;
    uint32_t binding;
    uint32_t stdin_is_file; /* rank 0 reads ckptd's own stdin, so that its offset is saved */
    uint32_t reserved;
    struct control_job
        job; /* on a restart, `generation` is the one to restore; a size of 0 is one rank a core */
};

/* The job's status after `belay checkpoint --stop`: EX_TEMPFAIL, "try again later". */
#define EXIT_STOPPED 75

struct channel_frame {
    uint32_t type;
    int32_t value;
    uint32_t length;
    char *body; /* followed by a NUL; the receiver frees it */
};

int channel_send(int fd, enum channel_type type, int value, const void *body, size_t length);
int channel_send_text(int fd, enum channel_type type, int value, const char *text);
/* Blocks for one whole frame. -ECONNRESET at the end of the stream. */
int channel_receive(int fd, struct channel_frame *frame);
