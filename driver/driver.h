/* The network-module interface: all that the daemon, or a lane, knows of a network.
 *
 * A driver moves messages, and bytes between registered memory, over links that are reliable and ordered
 * until they break. It knows no jobs and mends nothing: its owner makes a new link and sends again. One
 * thread at a time uses a driver. Nothing blocks but opening it and registering memory. Its owner ignores
 * SIGPIPE, or registers only memory that has no file.
 */
#pragma once

#include "proto/control/control.h"

#define DRIVER_MESSAGE_MAX (36 * KIB)
#define DRIVER_MESSAGE_UNIT 8  /* messages are aligned to this, and a multiple of it long */
#define DRIVER_ACCESSES_MAX 64 /* puts and gets under way on a link */
#define DRIVER_CHOOSES (-1)
#define DRIVER_PORTS_MAX 4
#define DRIVER_DESCRIPTORS_MAX 4

struct driver_settings {
    const char *device;   /* or NULL. For find_ports(), a list with commas. */
    const char *provider; /* libfabric's, or NULL */
    int port;
    int gid_index;
    int partition_key;
    int service_level, traffic_class;
    int numa_node;
    uint64_t memory_needed; /* how much its owner must be able to register at once */
    unsigned sharers;       /* other drivers that share the limit on locked memory with it */
    unsigned buffers_max;   /* for sends, and again for receives; or 0 */
};

struct driver_port {
    char device[64];
    int number;
    uint64_t merit;
};

#define DRIVER_SETTINGS_DEFAULT                                \
    ((struct driver_settings){.port = DRIVER_CHOOSES,          \
                              .gid_index = DRIVER_CHOOSES,     \
                              .partition_key = DRIVER_CHOOSES, \
                              .numa_node = DRIVER_CHOOSES})

/* What the other end of a link needs in order to connect. */
struct driver_card {
    _Alignas(8) unsigned char bytes[64];
};

struct driver_range {
    void *base;
    size_t length;
    int fd;          /* the file of which it is a shared mapping, or -1 */
    uint64_t offset; /* of `base` in the file */
};

/* A peer reaches it by `key`, and by the range's addresses. */
struct driver_memory {
    struct driver_range range;
    uint64_t key;
};

/* A put or a get. It stays in place until it is done. */
struct driver_access {
    const struct driver_memory *memory;
    void *bytes;   /* within `memory` */
    size_t length; /* 1 to the driver's `access_max` */
    uint64_t remote_key;
    uint64_t remote_address;
};

/* These run inside poll(), except as close_link() says. They may send, put and get, and may not close. */
struct driver_events {
    /* The bytes last until it returns. */
    void (*received)(void *link_context, const void *bytes, size_t length);
    /* A get's bytes have arrived, or a put's memory may be deregistered. A put's bytes must stay as they are
     * until the peer says that it has them. `error` is 0 or -ECANCELED. */
    void (*accessed)(struct driver_access *access, int error);
    /* Once for a link, which is then good only for close_link(). */
    void (*broken)(void *link_context, const char *cause);
};

struct driver_counters {
    uint64_t work_requests; /* messages, puts and gets */
    uint64_t doorbells;     /* calls that handed a batch of them to the NIC or the kernel */
};

struct driver {
    const struct driver_ops *ops;
    const struct driver_events *events;
    size_t access_max;
    int fd;              /* see arm() */
    int numa_node;       /* the NIC's, or -1 */
    uint64_t lock_limit; /* its share of what may be locked */
    struct driver_counters counters;
    /* All that it holds apart from its links' sockets, for a forked child to close. */
    int descriptors[DRIVER_DESCRIPTORS_MAX];
    unsigned descriptor_count;
    char description[128];
};

struct driver_link {
    struct driver *driver;
    void *context;
    bool is_blocked; /* some of what was flushed leaves only in a later poll() */
};

struct driver_ops {
    const char *name;
    bool is_rdma;   /* no CPU copies a put or a get */
    bool has_ticks; /* it cannot be woken, so `fd` is a timer of a millisecond at most */

    /* Lists what open() could use, the best first. Returns their number, or an error if there is none. */
    int (*find_ports)(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                      struct reason *why);
    int (*open)(const struct driver_settings *settings, const struct driver_events *events,
                struct driver **driver, struct reason *why);
    /* Its links are closed, and its memory deregistered. */
    void (*close)(struct driver *driver);

    /* Both ends open a link, swap cards over `socket`, and connect. One of them then sends first, and the
     * other only once it has received. connect_link() takes the socket, whatever it returns. */
    int (*open_link)(struct driver *driver, void *context, struct driver_link **link,
                     struct driver_card *card, struct reason *why);
    int (*connect_link)(struct driver_link *link, const struct driver_card *peer, int socket,
                        struct reason *why);
    /* Cancels its accesses, with an event for each. The peer can reach no memory through it afterwards. */
    void (*close_link)(struct driver_link *link);

    /* Returns room for a message, or NULL until poll() has made some. send() comes next on that link. */
    void *(*reserve)(struct driver_link *link);
    void (*send)(struct driver_link *link, size_t length);
    /* Each returns 0, or -EAGAIN as reserve() returns NULL. A message arrives after the bytes of earlier
     * puts. A bad key or range breaks the link. */
    int (*put)(struct driver_link *link, struct driver_access *access);
    int (*get)(struct driver_link *link, struct driver_access *access);
    /* Sends, puts and gets may wait for this, so that they leave in one batch. */
    void (*flush)(struct driver_link *link);

    /* -ENOMEM, with the limit and the fix in `why`, if no more memory can be locked. */
    int (*register_memory)(struct driver *driver, const struct driver_range *range,
                           struct driver_memory **memory, struct reason *why);
    void (*deregister_memory)(struct driver *driver, struct driver_memory *memory);

    /* Returns 0 if there was nothing to do. */
    int (*poll)(struct driver *driver);
    /* After this and one more poll(), `fd` becomes readable when poll() has work, or as `has_ticks` says. */
    void (*arm)(struct driver *driver);
};

extern const struct driver_ops tcp_driver;

/* The other drivers are libraries of their own, so that a host needs neither libibverbs nor libfabric. */
struct driver_module {
    const struct driver_ops *ops;
    /* The rest is for verbs alone. Shows every port of every device, usable or not. */
    void (*list_ports)(void (*show)(void *context, const char *device, const struct device_info *info),
                       void *context);
    /* The least that it must be able to lock, beside its owner's `memory_needed`. */
    uint64_t (*memory_needed)(void);
    /* Before a rank opens it. A rank may fork, and may have been restored on another host. */
    int (*prepare_rank)(bool is_restored, struct reason *why);
};

/* What each exports. A restored rank may load that of a later release, so the number changes with this file.
 */
EXPORT extern const struct driver_module belay_driver_module_1;

/* Loads it at the first call, from the tree that this code was installed in. Returns NULL if that has failed.
 */
const struct driver_module *driver_module(enum driver_kind kind, struct reason *why);
