#include "daemon/engine/fabric.h"

#include "daemon/engine/addresses.h"
#include "daemon/engine/crew.h"
#include "daemon/log.h"

#include <errno.h>
#include <sodium.h>

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define RAIL_LOCKED_MIN (16 * MIB) /* with less, a second rail would starve the first */

static struct list fabrics = {&fabrics, &fabrics};

uint64_t key_fingerprint(const unsigned char key[NODE_KEY_BYTES])
{
    static const unsigned char purpose[] = "belay key fingerprint";
    uint64_t words[crypto_auth_BYTES / sizeof(uint64_t)];
    crypto_auth((unsigned char *)words, purpose, sizeof(purpose), key);
    return words[0] | 1;
}

struct fabric *fabric_find(uint32_t driver, uint64_t fingerprint)
{
    LIST_FOR_EACH (node, &fabrics)
        if (((struct fabric *)node)->driver == driver && ((struct fabric *)node)->fingerprint == fingerprint)
            return (struct fabric *)node;
    return NULL;
}

static void on_driver_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    /* The next pass polls it. */
    (void)loop;
    (void)watcher;
    (void)events;
}

static int open_rail(struct fabric *fabric, struct rail *rail, struct reason *why)
{
    if (rail->driver)
        return 0;
    const struct driver_module *module = driver_module(rail->kind, why);
    int error = module ? module->ops->open(&rail->settings, fabric->events, &rail->driver, why) : -ENODEV;
    if (error < 0)
        return error;
    list_append(&engine.rails, &rail->link);
    ev_io_init(&rail->waker, on_driver_ready, rail->driver->fd, EV_READ);
    ev_io_start(engine.loop, &rail->waker);
    log_line(LOG_INFO, "using %s", rail->driver->description);
    return 0;
}

int rail_open_link(struct fabric *fabric, struct rail *rail, void *context, struct driver_link **link,
                   struct driver_card *card, struct reason *why)
{
    int error = open_rail(fabric, rail, why);
    return error < 0 ? error : rail->driver->ops->open_link(rail->driver, context, link, card, why);
}

int fabric_find_ports(enum driver_kind kind, struct driver_port ports[DRIVER_PORTS_MAX], struct reason *why)
{
    const struct driver_module *module = driver_module(kind, why);
    return module ? module->ops->find_ports(&engine.settings->driver, ports, why) : -ENODEV;
}

static struct rail *add_rail(struct fabric *fabric, enum driver_kind kind, const struct driver_port *port)
{
    struct rail *rail = &fabric->rails[fabric->rail_count++];
    *rail = (struct rail){.kind = kind, .port = *port, .settings = engine.settings->driver};
    rail->settings.device = rail->port.device;
    rail->settings.port = port->number;
    rail->settings.memory_needed = ENGINE_MEMORY_NEEDED;
    list_init(&rail->sending);
    list_init(&rail->receiving);
    list_init(&rail->unflushed);
    list_init(&rail->put_off);
    return rail;
}

static void add_own_rails(struct fabric *fabric, const struct driver_port *ports, unsigned port_count)
{
    enum driver_kind kind = driver_kind_of(fabric->driver);
    struct rlimit locked;
    getrlimit(RLIMIT_MEMLOCK, &locked);
    uint64_t most = kind == DRIVER_TCP ? FABRIC_SLOTS_MAX : max_u64(locked.rlim_cur / RAIL_LOCKED_MIN, 1);
    fabric->port_count = (unsigned)min_u64(port_count, most);
    for (unsigned i = 0; i < fabric->port_count; i++)
        fabric->best_count += ports[i].merit == ports[0].merit;
    unsigned slower = fabric->port_count - fabric->best_count;
    uint64_t wanted =
        max_u64(kind == DRIVER_TCP ? addresses_best_count() : fabric->best_count, crew_size_max());
    fabric->slot_count = (unsigned)min_u64(min_u64(wanted, FABRIC_SLOTS_MAX), most - slower);
    for (unsigned i = 0; i < fabric->slot_count + slower; i++) {
        unsigned port =
            i < fabric->slot_count ? i % fabric->best_count : fabric->best_count + i - fabric->slot_count;
        add_rail(fabric, kind, &ports[port])->settings.sharers = fabric->slot_count + slower - 1;
    }
}

int fabric_get(uint32_t driver, const unsigned char key[NODE_KEY_BYTES], const struct driver_events *events,
               struct fabric **result, struct reason *why)
{
    if ((*result = fabric_find(driver, key_fingerprint(key))))
        return sodium_memcmp((*result)->key, key, NODE_KEY_BYTES) == 0
                   ? 0
                   : fail(why, -EEXIST, "another job's key has the same fingerprint");
    struct driver_port ports[DRIVER_PORTS_MAX];
    int port_count = fabric_find_ports(driver_kind_of(driver), ports, why);
    if (port_count < 0 && !(driver & DRIVER_OR_TCP))
        return port_count;
    struct fabric *fabric = engine_allocate_aligned(sizeof(*fabric), _Alignof(struct fabric));
    *fabric = (struct fabric){
        .driver = driver, .fingerprint = key_fingerprint(key), .events = events, .slot_count = 1};
    if (port_count > 0)
        add_own_rails(fabric, ports, (unsigned)port_count);
    if (driver & DRIVER_OR_TCP)
        add_rail(fabric, DRIVER_TCP, &(struct driver_port){0});
    int error = open_rail(fabric, fabric->rails, why);
    if (error < 0) {
        free(fabric);
        return error;
    }
    memcpy(fabric->key, key, NODE_KEY_BYTES);
    list_init(&fabric->jobs);
    list_init(&fabric->links);
    list_append(&fabrics, &fabric->link);
    *result = fabric;
    return 0;
}

void fabric_close_if_unused(struct fabric *fabric)
{
    if (!list_is_empty(&fabric->jobs))
        return;
    for (struct rail *rail = fabric->rails; rail < fabric->rails + fabric->rail_count; rail++) {
        if (!rail->driver)
            continue;
        ev_io_stop(engine.loop, &rail->waker);
        rail->driver->ops->close(rail->driver);
        list_remove(&rail->link);
    }
    list_remove(&fabric->link);
    sodium_memzero(fabric->key, sizeof(fabric->key));
    free(fabric);
}

struct rail *fabric_rail(struct fabric *fabric, unsigned slot, unsigned port)
{
    if (port >= fabric->best_count)
        return &fabric->rails[fabric->slot_count + port - fabric->best_count];
    unsigned own = slot - slot % fabric->best_count + port;
    return &fabric->rails[own < fabric->slot_count ? own : port];
}

struct rail *fabric_tcp_rail(struct fabric *fabric)
{
    return fabric->driver & DRIVER_OR_TCP ? &fabric->rails[fabric->rail_count - 1] : NULL;
}

struct driver_counters fabric_counters(const struct fabric *fabric)
{
    struct driver_counters sum = {0};
    for (const struct rail *rail = fabric->rails; rail < fabric->rails + fabric->rail_count; rail++) {
        sum.work_requests += rail->driver ? rail->driver->counters.work_requests : 0;
        sum.doorbells += rail->driver ? rail->driver->counters.doorbells : 0;
    }
    return sum;
}
