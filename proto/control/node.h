/* Nodes: how a daemon is reached, and how one start of a job is laid out over daemons. */
#pragma once

#include "proto/base/text.h"

#include <netinet/in.h>

#define LAYOUT_VERSION 1
#define NODE_ADDRESSES_MAX 8
#define NODE_NAME_MAX 256 /* bytes, with the NUL */
#define NODE_KEY_BYTES 32
#define NODE_TIMEOUT_MIN_MS 200
#define NODE_TIMEOUT_DEFAULT_MS 30000
#define NODE_TIMEOUT_MAX_MS (86400 * 1000)
#define NO_NODE UINT32_MAX
#define NODE_WIRE_WITH_RAILS 3 /* and with lanes */

enum driver_kind {
    DRIVER_ANY,
    DRIVER_TCP,
    DRIVER_VERBS,
    DRIVER_LIBFABRIC,
};

/* Added to a layout's driver: two nodes that cannot meet on it use TCP. */
#define DRIVER_OR_TCP 0x80
#define LANES_DEFAULT 32 /* for a rank */
#define LANES_MAX 512

struct node_address {
    struct in6_addr ip; /* an IPv4 one is mapped */
    uint16_t port;
    uint16_t reserved;
};

/* A daemon's business card. */
struct node_card {
    uint64_t id;      /* the same for each daemon that follows it at its socket, until the machine reboots */
    uint64_t network; /* the same for daemons that share a loopback interface */
    uint64_t key;     /* a fingerprint of its own key, or 0 if it has none */
    uint8_t verbs_ports; /* that are up */
    uint8_t address_count;
    uint8_t wire_oldest, wire_newest; /* the versions that it speaks */
    struct node_address addresses[NODE_ADDRESSES_MAX];
    uint8_t libfabric_ports;
};

struct layout_node {
    struct node_card card;
    uint32_t first_rank;
    uint32_t rank_count;
    char name[NODE_NAME_MAX];
};

/* Nodes hold consecutive ranks, and form a binary tree in their order. */
struct layout {
    uint32_t version;
    uint32_t driver;
    uint64_t
        start; /* drawn for each start of the job, so that nothing from another start is taken for its own */
    uint32_t node_count;
    uint32_t self;
    uint32_t
        timeout_ms;   /* of silence, after which a node is lost; and of waiting for a daemon that has gone */
    uint32_t has_key; /* some daemon has none of its own, so all use this one */
    unsigned char key[NODE_KEY_BYTES];
    struct layout_node nodes[];
};

#define TREE_FAN_OUT 2

static inline uint32_t tree_parent(uint32_t node)
{
    return node == 0 ? NO_NODE : (node - 1) / TREE_FAN_OUT;
}

/* NO_NODE if there is no such child. */
static inline uint32_t tree_child(uint32_t node, unsigned which, uint32_t node_count)
{
    uint32_t child = node * TREE_FAN_OUT + 1 + which;
    return child < node_count ? child : NO_NODE;
}

static inline size_t layout_bytes(uint32_t node_count)
{
    return sizeof(struct layout) + node_count * sizeof(struct layout_node);
}

/* Checks one that came from another process, for a job of `size` ranks. */
int layout_validate(const struct layout *layout, size_t length, uint32_t size, struct reason *why);
/* `rank` is below the job's size. */
uint32_t layout_node_of(const struct layout *layout, uint32_t rank);

/* Whether all of its daemons do. */
bool layout_speaks(const struct layout *layout, unsigned wire_version);
/* The best driver that all of its nodes have. */
uint32_t layout_best_driver(const struct layout *layout);

static inline enum driver_kind driver_kind_of(uint32_t driver)
{
    return driver & ~(uint32_t)DRIVER_OR_TCP;
}

static inline unsigned card_ports(const struct node_card *card, enum driver_kind kind)
{
    return kind == DRIVER_VERBS ? card->verbs_ports : kind == DRIVER_LIBFABRIC ? card->libfabric_ports : 1;
}

const char *driver_kind_name(enum driver_kind kind);
