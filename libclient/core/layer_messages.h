/* Messages for a layer that works under the gate, so that the service thread can carry its work on while the
 * application computes. Private, as layer.h is.
 *
 * The layer has an endpoint of its own, with the same index on every rank. `on_done` of a request on it runs
 * with the gate held, on either thread, and must not call the application, malloc or belay_error().
 */
#pragma once

#include "proto/base/text.h"

#include <belay/belay.h>

struct layer_endpoint {
    struct belay_endpoint *endpoint;
    bool is_watched; /* by an interposer */
    /* Describes its work for belay_dump(), a line at a time. */
    void (*dump)(void (*print)(void *output, const char *line), void *output);
};

/* These take no gate. The first fills in `layer->endpoint`; the second is the text behind belay_error(). */
EXPORT int belay_layer_open(struct layer_endpoint *layer, unsigned index);
EXPORT struct reason *belay_layer_reason(void);

/* Returns 0 with the gate held, or the error that broke the library. */
EXPORT int belay_layer_enter(void);
EXPORT void belay_layer_leave(void);

/* Everything below needs the gate. */

/* Returns false if it takes a request: the message is large, or there is no credit. */
EXPORT bool belay_layer_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                               const void *bytes, size_t length);
/* Each returns 0, or BELAY_DONE with any error in the status. */
EXPORT int belay_layer_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                            const struct belay_buffer *buffer, struct belay_request *request);
EXPORT int belay_layer_recv(struct belay_endpoint *endpoint, belay_addr_t source, uint64_t tag,
                            const struct belay_buffer *buffer, struct belay_request *request);

/* Cancels the receives whose tags have these high bits, and turns such messages away from now on. */
EXPORT void belay_layer_refuse(struct belay_endpoint *endpoint, uint64_t tag, uint64_t ignore);

/* Marks a request of the application's as under way. */
EXPORT void belay_layer_begin(struct belay_request *request);
/* Ends it as the core ends its own: `on_done` runs later, on an application thread, outside the gate. */
EXPORT void belay_layer_finish(struct belay_request *request, int error);
/* Ends it with no callback, for a call that returns BELAY_DONE or an error. */
EXPORT void belay_layer_finish_at_once(struct belay_request *request, int error);
/* Has `on_done` run in the next pass, as that of a request on the layer's endpoint does. */
EXPORT void belay_layer_postpone(struct belay_request *request, int error);
/* The same with no error, for a thread of the layer's own. This one needs no gate. */
EXPORT void belay_layer_post(struct belay_request *request);

/* Between these the service thread takes over whenever the application makes no progress. It looks after a
 * millisecond or two, or `at_once` for the price of a system call. They nest. */
EXPORT void belay_layer_attend(bool at_once);
EXPORT void belay_layer_release(void);

/* Private memory, aligned to a cache line; and the shared heap. NULL for lack of it. */
EXPORT void *belay_layer_alloc(size_t size);
/* For work that cannot be turned down. NULL means that the library is now broken. */
EXPORT void *belay_layer_alloc_or_break(size_t size);
EXPORT void belay_layer_free(void *memory, size_t size);
EXPORT void *belay_layer_alloc_shared(size_t size);
EXPORT void belay_layer_free_shared(void *memory);
EXPORT bool belay_layer_is_shared(const void *memory, size_t size);

/* Names memory to the job's other ranks. The name lasts through a restart. */
struct layer_memory {
    uint64_t address;
    uint32_t arena, reserved;
};

EXPORT struct layer_memory belay_layer_name(const void *memory, size_t size);
/* Where that rank's memory can be reached until the gate is left; or NULL, if it is on another node or not in
 * the shared heap. */
EXPORT void *belay_layer_reach(uint32_t rank, struct layer_memory memory, size_t size);

/* The core's ways to copy: the usual one; for a target too long to stay in the cache; and into shared memory
 * that this rank has read before, and will again. */
EXPORT void belay_layer_copy(void *target, const void *source, size_t length);
EXPORT void belay_layer_copy_streaming(void *target, const void *source, size_t length);
EXPORT void belay_layer_copy_for(uint32_t rank, void *target, const void *source, size_t length);

/* For interposers. */
EXPORT void belay_layer_tell_group(uint64_t id, const uint32_t *ranks, uint32_t count);
EXPORT void belay_layer_tell_group_freed(uint64_t id);
EXPORT void belay_layer_tell_collective(const char *name, uint64_t group,
                                        const struct belay_request *request);

/* Whether work must advance only inside the application's calls, so that it can be replayed. */
EXPORT bool belay_layer_is_sequenced(void);

/* Where this process runs now. A restart may change it. */
struct layer_place {
    uint32_t node;
    bool is_crowded;      /* the node has more ranks than CPUs */
    bool has_slow_attach; /* the kernel copies between processes more slowly than two copies of ours */
};

EXPORT struct layer_place belay_layer_place(void);
/* Whether that rank is known to be on this node. */
EXPORT bool belay_layer_is_near(uint32_t rank);
