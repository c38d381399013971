/* Who this daemon is, and how it stands with its peers. */
#include "daemon/engine/addresses.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/lanes.h"
#include "daemon/engine/listeners.h"
#include "daemon/engine/pace.h"
#include "daemon/engine/thread.h"
#include "proto/base/environment.h"
#include "proto/base/io.h"

#include <errno.h>
#include <glob.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

int engine_configure(const struct engine_settings *settings, const struct engine_events *events,
                     const char *socket, struct reason *why)
{
    if (sodium_init() < 0)
        return fail(why, -EIO, "libsodium does not start");
    engine.settings = settings;
    engine.events = events;
    link_handlers = &dispatch_link_handlers;
    static struct place {
        char boot[64];
        ino_t namespace;
        char host[HOST_NAME_MAX + 1], socket[SOCKET_ADDRESS_MAX];
    } place;
    struct stat status = {0};
    read_text_file("/proc/sys/kernel/random/boot_id", place.boot, sizeof(place.boot));
    stat("/proc/self/ns/net", &status);
    place.namespace = status.st_ino;
    gethostname(place.host, sizeof(place.host) - 1);
    copy_text(place.socket, sizeof(place.socket), socket);
    engine.card = (struct node_card){.id = engine_digest(&place, sizeof(place)),
                                     .network = engine_digest(&place, offsetof(struct place, host)),
                                     .key = settings->has_key ? key_fingerprint(settings->key) : 0,
                                     .wire_oldest = WIRE_OLDEST,
                                     .wire_newest = WIRE_NEWEST};
    randombytes_buf(&engine.life, sizeof(engine.life));
    return 0;
}

uint64_t engine_node_id(void)
{
    return engine.card.id;
}

uint64_t engine_life(void)
{
    return engine.life;
}

/* Loading it can take a third of a second, so only where its networks' devices are: EFA, Slingshot and
 * Omni-Path. */
static bool may_have_libfabric(void)
{
    glob_t found = {0};
    glob("{/sys/bus/pci/drivers/efa/*:*,/dev/cxi[0-9]*,/dev/hfi1_*}", GLOB_BRACE, NULL, &found);
    bool any = found.gl_pathc > 0;
    globfree(&found);
    return any || engine.settings->driver.provider;
}

int engine_describe_node(struct node_card *card, struct reason *why)
{
    int error = engine_start(why);
    if (error < 0)
        return error;
    engine_borrow();
    error = addresses_find(why);
    *card = engine.card;
    card->address_count = 0;
    for (unsigned i = 0; error == 0 && i < engine.card.address_count; i++) {
        card->addresses[card->address_count] = engine.card.addresses[i];
        card->address_count += listeners_keep(&card->addresses[card->address_count], why) == 0;
    }
    engine_give_back();
    if (card->address_count == 0)
        return -EADDRNOTAVAIL;
    struct driver_port ports[DRIVER_PORTS_MAX];
    struct reason no_libfabric = {""};
    int verbs = fabric_find_ports(DRIVER_VERBS, ports, why);
    int libfabric = may_have_libfabric() ? fabric_find_ports(DRIVER_LIBFABRIC, ports, &no_libfabric) : 0;
    card->verbs_ports = (uint8_t)(verbs < 0 ? 0 : verbs);
    card->libfabric_ports = (uint8_t)(libfabric < 0 ? 0 : libfabric);
    if (libfabric < 0)
        fail(why, 0, "%s%s%s", verbs < 0 ? why->text : "", verbs < 0 ? ", and " : "", no_libfabric.text);
    else if (verbs > 0)
        why->text[0] = '\0';
    return 0;
}

void engine_review(void)
{
    if (!engine.loop)
        return;
    engine_borrow();
    engine.limits = engine.settings->limits;
    lanes_review();
    pace_review();
    engine_give_back();
}

void engine_set_draining(bool is_draining)
{
    if (!engine.loop) {
        engine.is_draining = is_draining;
        return;
    }
    engine_borrow();
    engine.is_draining = is_draining;
    lanes_review();
    engine_give_back();
}

static void add_link(const struct link *link, struct link_info *sum)
{
    sum->bytes_sent += link->info.bytes_sent;
    sum->bytes_received += link->info.bytes_received;
    sum->bytes_accessed += link->info.bytes_accessed;
    sum->resets += link->info.resets;
    sum->driver =
        sum->driver == DRIVER_TCP ? DRIVER_TCP : link->rail->kind; /* one that has fallen back shows */
    sum->is_up &= link->state == LINK_UP;
    sum->connections += link->state == LINK_UP;
    LIST_FOR_EACH (entry, &link->routes)
        LIST_FOR_EACH (node, &CONTAINER_OF(entry, struct route, in_link)->lanes)
            sum->lanes += CONTAINER_OF(node, struct lane, in_route)->state == LANE_UP;
}

void engine_list_links(struct engine_job *job, uint64_t listing,
                       void (*show)(void *context, const char *peer, const struct link_info *info),
                       void *context)
{
    engine_borrow();
    for (uint32_t node = 0; node < job->layout->node_count; node++) {
        struct link_info sum = {.is_up = true};
        bool is_new = false;
        for (unsigned slot = 0; slot < FABRIC_SLOTS_MAX; slot++) {
            const struct route *route = job->routes[node * FABRIC_SLOTS_MAX + slot];
            is_new |= route && route->link->last_listing != listing;
        }
        LIST_FOR_EACH (entry, &job->fabric->links) {
            struct link *link = (struct link *)entry;
            if (!is_new || link->peer.card.id != job->layout->nodes[node].card.id)
                continue;
            link->last_listing = listing;
            add_link(link, &sum);
        }
        if (is_new)
            show(context, job->layout->nodes[node].name, &sum);
    }
    engine_give_back();
}
