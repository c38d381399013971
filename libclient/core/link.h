/* A link is what this process knows of another rank's process: its inbox, and the ways into its memory.
 * All but `gone` is a hint, which is dropped at a restart and learnt again on use. */
#pragma once

#include "libclient/core/copy.h"
#include "libclient/core/core.h"

#define LINK_ARENAS 32

struct link_arena {
    uint32_t id;
    uint64_t address; /* in its owner */
    uint64_t length;
    unsigned char *mapping;
};

enum attach_support {
    ATTACH_UNTRIED,
    ATTACH_WORKS,
    ATTACH_DENIED,
};

struct link;

/* How frames and bytes get to a rank. */
struct path {
    /* The rank's memory is out of reach, and the path itself carries out the copies that frames name. */
    bool is_remote;
    /* Returns the memfd that holds the rings to the rank, which the caller closes; or -1. */
    int (*open_rings)(struct link *link);
    void (*wake)(struct link *link);
    void (*kick)(struct link *link);
    /* Where these bytes of the rank's shared heap are mapped here, or NULL. */
    unsigned char *(*reach)(struct link *link, const struct frame_place *place, uint64_t length);
    bool (*can_attach)(struct link *link);
};

/* Rings in the rank's own inbox; and rings in our outbox, which the daemon's engine carries to another node.
 */
extern const struct path shared_memory_path, engine_path;

struct link {
    uint32_t rank;
    uint32_t users; /* peers and lanes */
    bool gone;
    bool absent;             /* not attached yet; the daemon will say when it is */
    const struct path *path; /* shared memory, until the daemon says otherwise */
    struct segment *inbox;   /* for a rank on another node, our own outbox */
    uint32_t ring_capacity;
    int pid;
    int kick; /* fetched on first use, so that a job that only sends holds no descriptor per peer */
    enum attach_support attach;
    struct choice handover; /* of what layers stage for it */
    uint32_t successions;   /* of its inbox, when the arenas were mapped */
    unsigned arenas_mapped;
    struct link_arena *arenas; /* the last LINK_ARENAS that were used */
};

/* Finds or makes it. NULL means that the library is now broken. */
struct link *link_to(uint32_t rank);

/* For a user that is done with it. */
void link_put(struct link *link);

/* For a path: asks the daemon for the rank's inbox and eventfd. */
bool link_fetch_inbox(struct link *link, struct control_message *reply);

/* These return false, or NULL, if the rank is not there: not yet, or no longer. */
bool link_connect(struct link *link);
struct ring *link_claim_ring(struct link *link, uint32_t *index);
/* The same for one that this process's predecessor had claimed. */
struct ring *link_reclaim_ring(struct link *link, uint32_t index);

/* Wakes the rank's threads if any is asleep, or else the engine that stands in for it. The caller has fenced
 * after the change that they wait for. */
void link_wake(struct link *link);
/* Has the rank's service thread look at its rings, unless the application does so first. On another
 * node its daemon sees to that. */
void link_kick(struct link *link);

/* Where these bytes of the rank's memory are mapped here, or NULL. */
unsigned char *link_reach(struct link *link, const struct frame_place *place, uint64_t length);

bool link_can_attach(struct link *link);
/* Cross-memory attach. Each returns false if it could not copy everything. */
bool link_read(struct link *link, uint64_t address, const struct iovec *pieces, size_t count, size_t length);
bool link_write(struct link *link, uint64_t address, const void *bytes, size_t length);

void links_forget(void);
