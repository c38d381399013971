/* The process's ties to its daemon, and the descriptors and mappings that die with them at a restart. */
#pragma once

#include "libclient/core/core.h"
#include "proto/control.h"

struct attachment {
    int events; /* the service thread reads it; anyone may send */
    int calls;  /* requests and replies, under the gate */
    int kick;   /* an eventfd, by which peers wake the service thread */
    int inbox;
    int outbox;
    int bell; /* a socket, by which the rank and the engine wake each other */
    enum rank_phase phase;
};

extern struct attachment attachment;

/* Makes the inbox and attaches: as the rank that the environment names, or else as a guest of the job. */
int attach_first(const uint64_t *job, enum rank_phase phase, struct reason *why);
/* Before a capture: keeps what the inbox holds that must outlast it. */
void attach_save(void);
/* In a restored process: forgets all that was transient, attaches under the same name, and shows its heap. */
int attach_again(const char *daemon_address, struct reason *why);

/* Sends a request and replaces it with the reply. */
int daemon_call(struct control_message *message, struct reason *why);

/* Maps shared memory that images leave out, and a forked child does not get. Returns NULL and sets errno. */
void *transient_map(int fd, uint64_t offset, size_t length);
void transient_unmap(void *address, size_t length);
/* Marks a descriptor as one that images leave out. Returns it, or closes it and returns -ENOMEM. */
int transient_fd(int fd);
void transient_close(int *fd);
