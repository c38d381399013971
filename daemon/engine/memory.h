/* The ranks' heaps, as the engine maps and registers them.
 *
 * An area is registered a granule at a time, on first use, so that untouched memory is never pinned. When no
 * more can be locked, the granule that has been idle longest makes way.
 */
#pragma once

#include "daemon/engine/job.h"

struct granule {
    struct list age;
    struct area *area;
    struct driver *driver;
    struct granule *next; /* the same bytes, on another rail */
    uint64_t address;     /* in the rank */
    struct driver_memory *memory;
    uint32_t users; /* accesses under way, and grants */
    struct list grants;
    void (*recall)(struct granule *granule); /* asks for those back */
};

int area_add(struct port *port, const struct engine_arena *arena, struct reason *why);
/* Its memory stays mapped until the last user has gone. */
void area_remove(struct port *port, uint32_t id);
void areas_remove_all(struct port *port);

/* Gives the granule that holds the rank's address, with one more user. Returns -EFAULT if the arena does not
 * hold it, or -EAGAIN while memory is short. If it never can be registered, the job fails too. This and
 * granule_put() are safe while the engine is shared. */
int granule_get(struct port *port, struct rail *rail, uint32_t arena, uint64_t address,
                struct granule **granule);
/* The same for a remote key, which may wait for other remote keys to come back. */
int granule_get_for_peer(struct port *port, struct rail *rail, uint32_t arena, uint64_t number,
                         struct granule **granule);
void granule_put(struct granule *granule);
