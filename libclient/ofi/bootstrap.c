#include "libclient/ofi/bootstrap.h"

#include "libclient/core/layer.h"
#include "proto/base/io.h"
#include "proto/control/daemon_start.h"
#include "proto/network/tcp.h"
#include "proto/shm/segment.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define CARD_MAGIC 0x016d6c62 /* "blm", and the version */
#define LEVELS_BELOW_ROOT 4

struct card {
    uint32_t magic;
    uint16_t rank; /* the launcher's */
    uint16_t endpoint;
    uint64_t node, network;
    struct in6_addr ip;
    uint16_t port;
    uint8_t verbs_ports : 4, libfabric_ports : 4, wire;
    unsigned char secret[20]; /* the first two ranks' make the job's id and key */
};

_Static_assert(sizeof(struct card) == sizeof(struct belay_card), "it fills a business card");

static struct card own;
static struct card *roll; /* by the launcher's rank */
static uint32_t *ranks;   /* Belay's, the same */
static uint32_t size, seen;
static char address[SOCKET_ADDRESS_MAX], root[PATH_MAX];
static int card_connection = -1; /* keeps a private daemon there until it knows the job */

bool bootstrap_is_needed(void)
{
    return !getenv(ENV_JOB);
}

/* With none of these it is a job of one. */
static int learn_place(struct reason *why)
{
    static const char *const names[][2] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                           {"PMI_RANK", "PMI_SIZE"},
                                           {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    uint64_t rank = 0, count = 1;
    size_t i = 0;
    while (i < ARRAY_LENGTH(names) && !getenv(names[i][1]))
        i++;
    if (i < ARRAY_LENGTH(names) &&
        !(parse_unsigned(getenv(names[i][1]), 10, JOB_RANKS_MAX, &count) &&
          parse_unsigned(getenv(names[i][0]), 10, JOB_RANKS_MAX, &rank) && rank < count))
        return fail(why, -EINVAL, "%s and %s do not name a rank of a job of up to %d", names[i][0],
                    names[i][1], JOB_RANKS_MAX);
    own.rank = (uint16_t)rank;
    size = (uint32_t)count;
    return 0;
}

static int find_root(struct reason *why)
{
    Dl_info library;
    if (!dladdr(&own, &library) || !realpath(library.dli_fname, root))
        return fail_errno(why, "cannot find the installed tree");
    for (int level = 0; level < LEVELS_BELOW_ROOT && strrchr(root, '/'); level++)
        *strrchr(root, '/') = '\0';
    return 0;
}

static int describe_self(struct reason *why)
{
    struct control_message message;
    control_init(&message, CONTROL_NODE);
    int error = learn_place(why);
    if (error < 0 || (error = find_root(why)) < 0 || (error = daemon_address(address, why)) < 0 ||
        (error = card_connection = daemon_ask_or_start(address, root, &message, NULL, why)) < 0)
        return error;
    const struct node_card *node = &message.card;
    /* A card has room for one: the best that another host can reach. */
    const struct node_address *best = node->addresses;
    while (best + 1 < node->addresses + node->address_count && ip_is_loopback(&best->ip))
        best++;
    own = (struct card){CARD_MAGIC,
                        own.rank,
                        0,
                        node->id,
                        node->network,
                        best->ip,
                        best->port,
                        node->verbs_ports & 15U,
                        node->libfabric_ports & 15U,
                        .wire = node->wire_newest};
    if (getrandom(own.secret, sizeof(own.secret), 0) < 0 || !(ranks = calloc(size, sizeof(*ranks))) ||
        !(roll = calloc(size, sizeof(*roll))))
        return fail_errno(why, "cannot make a business card");
    roll[own.rank] = own;
    seen = 1;
    return 0;
}

int bootstrap_card(unsigned endpoint, struct belay_card *card, struct reason *why)
{
    int error = roll ? 0 : describe_self(why);
    struct card fields = own;
    fields.endpoint = (uint16_t)endpoint;
    memcpy(card, &fields, sizeof(fields));
    return error;
}

/* A node's ranks must be consecutive, so they are numbered anew if the launcher has dealt them round. */
static void lay_out(struct layout *layout)
{
    *layout = (struct layout){LAYOUT_VERSION, .timeout_ms = NODE_TIMEOUT_DEFAULT_MS, .has_key = true};
    memset(ranks, 0xff, size * sizeof(*ranks));
    for (uint32_t first = 0, next = 0; first < size; first++) {
        const struct card *card = &roll[first];
        if (ranks[first] != UINT32_MAX)
            continue;
        layout->self = card->node == own.node ? layout->node_count : layout->self;
        struct layout_node *node = &layout->nodes[layout->node_count++];
        *node = (struct layout_node){{card->node,
                                      card->network,
                                      0,
                                      card->verbs_ports,
                                      1,
                                      card->wire,
                                      card->wire,
                                      {{.ip = card->ip, card->port}},
                                      card->libfabric_ports},
                                     .first_rank = next};
        for (uint32_t other = first; other < size; other++)
            if (roll[other].node == card->node)
                ranks[other] = next++;
        node->rank_count = next - node->first_rank;
    }
    layout->driver = layout_best_driver(layout);
    for (uint32_t i = 0; i < layout->node_count && layout->node_count > 1; i++)
        snprintf(layout->nodes[i].name, NODE_NAME_MAX, "of-rank-%u", layout->nodes[i].first_rank);
    const unsigned char *secrets[] = {roll[0].secret + sizeof(layout->start), roll[size > 1].secret};
    size_t from_first = sizeof(own.secret) - sizeof(layout->start);
    memcpy(&layout->start, roll[0].secret, sizeof(layout->start));
    memcpy(mempcpy(layout->key, secrets[0], from_first), secrets[1], sizeof(layout->key) - from_first);
}

/* A rank that is bound has one CPU, so the machine's are counted. */
static uint32_t flags_for(const struct layout *layout)
{
    uint32_t ranks_here = 0, nodes_here = 0, cpus = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    for (const struct layout_node *node = layout->nodes; node < layout->nodes + layout->node_count; node++) {
        ranks_here += node->card.network == own.network ? node->rank_count : 0;
        nodes_here += node->card.network == own.network;
    }
    return JOB_FOREIGN | (ranks_here > cpus ? JOB_CROWDED : 0) |
           (layout->node_count > 1 && ranks_here + nodes_here > cpus ? JOB_FULL : 0);
}

/* The connection stays open for the life of the process, and the job for as long as one of them does. */
static int host(const struct layout *layout, struct reason *why)
{
    size_t length = layout_bytes(layout->node_count);
    int memory = sealed_memfd_create("belay-layout", length);
    if (memory < 0 || write_fully(memory, layout, length) < 0)
        return fail_errno(why, "cannot pass the job's layout on");
    struct control_message message;
    control_init(&message, CONTROL_JOB_SHARE);
    message.job = (struct control_job){layout->start, size, flags_for(layout), .epoch = 1};
    char program[64];
    escape_text(program, sizeof(program), program_invocation_short_name);
    snprintf(message.job.name, sizeof(message.job.name), "%s-%06lx", program, layout->start & 0xffffff);
    control_add_fd(&message, memory);
    int connection = daemon_ask_or_start(address, root, &message, NULL, why);
    close(memory);
    close_fd(&card_connection);
    if (connection < 0)
        return connection;
    control_init(&message, CONTROL_RANK_STARTED);
    message.rank = ranks[own.rank];
    message.process.pid = getpid();
    return control_send(connection, &message);
}

static int join(struct reason *why)
{
    struct layout *layout = malloc(layout_bytes(size));
    if (!layout)
        return fail(why, -ENOMEM, "out of memory");
    lay_out(layout);
    int error = host(layout, why);
    belay_layer_assume_rank(layout->start, ranks[own.rank], size);
    free(layout);
    return error < 0 ? error : 1;
}

int bootstrap_add(const struct belay_card *card, struct reason *why)
{
    static bool has_joined;
    struct card fields;
    memcpy(&fields, card, sizeof(fields));
    int error = roll ? 0 : describe_self(why);
    if (error < 0)
        return error;
    if (fields.magic != CARD_MAGIC || fields.rank >= size ||
        (roll[fields.rank].magic != 0 &&
         memcmp(roll[fields.rank].secret, fields.secret, sizeof(fields.secret)) != 0))
        return fail(why, -EHOSTUNREACH, "the address is not one of this job's %u processes", size);
    seen += roll[fields.rank].magic == 0;
    roll[fields.rank] = fields;
    if (seen < size || has_joined)
        return 0;
    has_joined = true;
    return join(why);
}

belay_addr_t bootstrap_address(const struct belay_card *card)
{
    struct card fields;
    memcpy(&fields, card, sizeof(fields));
    return belay_addr(ranks[fields.rank], fields.endpoint);
}
