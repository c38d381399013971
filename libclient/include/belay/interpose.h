/* Standing between a program and libbelay: for tracers, profilers and protocols such as message logging.
 *
 * Put the interposer in a library of its own, call belay_interpose() from a constructor, and name the library
 * in LD_PRELOAD. libclient/trace in Belay's source is a whole one. Since BELAY_1.2.
 */
#ifndef BELAY_INTERPOSE_H
#define BELAY_INTERPOSE_H

#include <belay/belay.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define BELAY_INTERPOSERS_MAX 8

/* Any entry may be NULL. New ones are added at the end. */
struct belay_interposer {
    /* Each stands in for the call of its name, on the caller's thread, and passes it on through `next`. */
    int (*send)(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                const struct belay_buffer *buffer, struct belay_request *request);
    int (*inject)(struct belay_endpoint *endpoint, const struct belay_envelope *envelope, const void *bytes,
                  size_t length);
    int (*recv)(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                const struct belay_buffer *buffer, struct belay_request *request);
    int (*recv_claimed)(struct belay_message *message, const struct belay_buffer *buffer,
                        struct belay_request *request);
    int (*probe)(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                 struct belay_status *status, struct belay_message **claim);
    int (*start)(struct belay_request *request);
    int (*progress)(struct belay_endpoint *endpoint); /* also inside the waits */
    int (*peer_add)(struct belay_endpoint *endpoint, const struct belay_card *card, belay_addr_t *peer);
    int (*peer_remove)(struct belay_endpoint *endpoint, belay_addr_t peer);

    /* The rest are told to every interposer, one at a time and inside the library, perhaps on its own thread
     * while the program's are stopped. So they must not call it, nor malloc or stdio. */

    /* The process has attached as this rank: at its first belay_open(), and after each restart. */
    void (*enable)(uint32_t rank);
    /* For belay_dump() and `belay dump`. */
    void (*dump)(int fd);
    void (*group_add)(uint64_t id, const uint32_t *ranks, uint32_t count);
    void (*group_remove)(uint64_t id);
    void (*collective)(const char *name, uint64_t group, const struct belay_request *request);
    /* Any request has finished, and has its status. The library's own are among them. */
    void (*done)(const struct belay_request *request);
};

/* Adds one, outside those that are there. Call it before the first belay_open(). `size` is that of the
 * struct, and both last for good. The library keeps the calls in `next` pointing at whatever comes next. */
int belay_interpose(const struct belay_interposer *own, struct belay_interposer *next, size_t size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
