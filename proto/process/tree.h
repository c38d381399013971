/* What a rank's processes say to ckptd while they are saved and restored, on a socket that lasts only that
 * long.
 *
 * A rank is a **tree** of processes. One is attached to the daemon, which stops it. The others are its
 * **helpers**, and ckptd stops those, parents first:
 *
 *     ckptd                    helper
 *       -- TREE_SIGNAL -->               to its main thread
 *       <-- HELLO --  -- REPLY -->       it parks its other threads
 *       <-- PARKED --
 *       -- CAPTURE -->                   once the whole node stands still
 *       <-- IMAGE --
 *       -- hangs up -->                  it goes on
 *
 * Whatever several processes may hold, each **claims** as it is saved. It gets an id, and learns whether
 * another has saved the contents. When they are restored, each makes the thing and **offers** it under that
 * id, and all take the first offer. Then they wait for each other.
 *
 * An image holds its release's library, so all this is part of the stored format.
 */
#pragma once

#include "proto/base/text.h"

/* glibc keeps it for setuid() in threaded programs, so no program blocks or catches it. */
#define TREE_SIGNAL 33
#define TREE_SIGNAL_MARK 0x626c7974 /* its value, from ckptd */
#define TREE_ADDRESS_BYTES 6        /* that the kernel chooses: a NUL and five digits */
#define SNAPSHOT_NAME "belay-snapshot"

enum tree_type {
    TREE_REPLY = 1,
    TREE_HELLO,
    TREE_PARKED,  /* or error */
    TREE_CAPTURE, /* flags */
    TREE_IMAGE,   /* a pipe that yields it; or error */

    /* Each has a device and an inode, and gets a REPLY with id and flags. */
    TREE_CLAIM_MEMORY,  /* offset, length, flags */
    TREE_CLAIM_CHANNEL, /* a pipe or a pair of sockets: flags; text, to refuse it with if an end is elsewhere
                         */
    TREE_CLAIM_DESCRIPTION, /* offset: its descriptor */
    TREE_CLAIM_NEIGHBOURS,  /* offset, length: ranks that must stay on one node */

    TREE_OFFER, /* id, descriptors or offset; length and flags for a memfd -> REPLY with the first offer's */
    TREE_RESTORED, /* -> REPLY, once all on the node have said so */

    TREE_GET_PMI, /* outside any checkpoint -> REPLY with the rank's descriptor, unless that is in use */

    /* See tracking.h. */
    TREE_TRACK,  /* the descriptors; offset: any address that it can read -> REPLY */
    TREE_RANGES, /* offset and length of an array in its memory; flags; or error -> REPLY with id */
    TREE_TYPE_END,
};

enum tree_flag {
    TREE_IS_PAUSED = 1,
    TREE_WRITES = 2,
    TREE_FIRST_END = 4, /* a pipe's is for reading */
    TREE_SECOND_END = 8,
    TREE_IS_WHOLE = 16, /* the other end has been closed */
    TREE_IS_EXACT = 32, /* the length is the file's, and not only a mapping's */
    TREE_WAITS = 64,    /* it offers nothing */
    TREE_IS_FIRST =
        128, /* in a REPLY: the contents are this process's to save, or its offer has been taken */
    TREE_IS_EARLY = 256, /* the ranges are not a capture's */
};

struct tree_message {
    uint32_t type;
    int32_t error;
    uint32_t rank, flags;
    uint64_t id, device, inode, offset, length;
    struct reason why; /* only the string travels */

    /* Not on the wire. The receiver owns the descriptors. */
    unsigned fd_count;
    int fds[2];
};

/* They return a negative errno: -ECONNRESET at the end of the stream. They do not allocate. */
int tree_send(int socket, const struct tree_message *message);
int tree_receive(int socket, struct tree_message *message);
void tree_close_fds(struct tree_message *message);
