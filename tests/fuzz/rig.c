#include "tests/fuzz/rig.h"

#include "daemon/engine/inbound.h"
#include "daemon/engine/outbound.h"
#include "daemon/engine/thread.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define HEAP_ADDRESS FRAME_GRANULE

#define ENDED_PID INT32_MAX /* so that its memory is let go at once */

struct rig rig;
static int fds[3];

static int open_driver(const struct driver_settings *settings, const struct driver_events *events,
                       struct driver **driver, struct reason *why)
{
    (void)settings, (void)why;
    require((*driver = malloc(sizeof(**driver))));
    **driver = (struct driver){&tcp_driver, events, FRAME_GRANULE, eventfd(0, EFD_CLOEXEC), .numa_node = -1};
    return 0;
}

static void close_driver(struct driver *driver)
{
    close(driver->fd);
    free(driver);
}

static void *reserve(struct driver_link *link)
{
    static _Alignas(8) char message[DRIVER_MESSAGE_MAX];
    (void)link;
    return message;
}

static void discard(struct driver_link *link, size_t length)
{
    (void)link;
    require(length <= DRIVER_MESSAGE_MAX);
}

/* It is never taken, and must lie in memory that was registered. */
static int check_access(struct driver_link *link, struct driver_access *access)
{
    (void)link;
    const struct driver_range *range = &access->memory->range;
    require(
        range_fits((uint64_t)((char *)access->bytes - (char *)range->base), access->length, range->length));
    return -EAGAIN;
}

static int register_memory(struct driver *driver, const struct driver_range *range,
                           struct driver_memory **memory, struct reason *why)
{
    (void)driver, (void)why;
    require((*memory = malloc(sizeof(**memory))));
    **memory = (struct driver_memory){*range, 1};
    return 0;
}

static void deregister_memory(struct driver *driver, struct driver_memory *memory)
{
    (void)driver;
    free(memory);
}

static void leave_link_alone(struct driver_link *link)
{
    (void)link;
}

static void arm(struct driver *driver)
{
    (void)driver;
}

static int poll_driver(struct driver *driver)
{
    (void)driver;
    return 0;
}

static int find_ports(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                      struct reason *why)
{
    (void)settings, (void)why;
    ports[0] = (struct driver_port){0};
    return 1;
}

const struct driver_module *driver_module(enum driver_kind kind, struct reason *why)
{
    static const struct driver_module module = {.ops = &tcp_driver};
    (void)kind, (void)why;
    return &module;
}

const struct driver_ops tcp_driver = {"fuzz",
                                      .find_ports = find_ports,
                                      open_driver,
                                      close_driver,
                                      .close_link = leave_link_alone,
                                      reserve,
                                      discard,
                                      check_access,
                                      check_access,
                                      leave_link_alone,
                                      register_memory,
                                      deregister_memory,
                                      poll_driver,
                                      arm};

int LLVMFuzzerInitialize(int *argc, char ***argv) // NOLINT: libFuzzer's signature
{
    static const struct engine_settings settings = {.interface = "lo", .limits = {UINT64_MAX, 1, 1, 1}};
    static const struct engine_events never_delivered;
    (void)argc, (void)argv;
    require(engine_configure(&settings, &never_delivered, "@fuzz", &(struct reason){""}) == 0);
    return 0;
}

void rig_receive(uint32_t type, uint64_t flow, const void *body, size_t length)
{
    /* Of its exact size, so that a read past it is caught. */
    struct wire_record *record = malloc(sizeof(*record) + length);
    require(record);
    *record = (struct wire_record){type, (uint32_t)length, flow};
    memcpy(record + 1, body, length);
    if (rig.link->state != LINK_DOWN)
        link_on_message(rig.link, record, sizeof(*record) + length);
    free(record);
}

void rig_open(void)
{
    static struct layout *layout;
    static struct driver_link connection;
    struct reason why;
    int bell[2];
    require(layout || (layout = calloc(1, layout_bytes(2))));
    *layout = (struct layout){LAYOUT_VERSION, DRIVER_TCP, .node_count = 2, .timeout_ms = NODE_TIMEOUT_MAX_MS,
                              .has_key = true};
    for (uint32_t node = 0; node < 2; node++) /* with no address, so that nothing is called */
        layout->nodes[node] = (struct layout_node){{.id = engine_node_id() + node}, node, 1, ""};
    fds[0] = make_segment(), fds[1] = make_segment(), fds[2] = sealed_memfd_create("heap", 2 * FRAME_GRANULE);
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, bell) == 0 &&
            engine_job_open(&(struct engine_job_terms){layout, .context = &rig}, &rig.job, &why) == 0 &&
            engine_rank_open(rig.job, 0, &(struct engine_rank){fds[0], fds[1], bell[0], ENDED_PID, 1},
                             &why) == 0 &&
            engine_arena_add(rig.job, 0, &(struct engine_arena){HEAP_ADDRESS, 2 * FRAME_GRANULE, 1, fds[2]},
                             &why) == 0);
    close(bell[1]);
    engine_borrow();
    rig.port = job_port(rig.job, 0);
    rig.link = route_get(rig.job, 1, 0)->link;
    rig.link->connection = &connection;
    rig.link->version = WIRE_NEWEST;
    link_connected(rig.link, true);
    rig_receive(WIRE_MET, 0, &(struct wire_meeting){{rig.job->start, 1, 0}, 1}, sizeof(struct wire_meeting));
}

void rig_turn(void)
{
    outbound_answer_doorbells();
    outbound_serve(rig.link->rail);
    inbound_serve(rig.link->rail);
    links_flush(rig.link->rail);
}

void rig_close(void)
{
    if (rig.link->state != LINK_DOWN)
        link_go_down(rig.link, "the input has ended");
    ev_timer_stop(engine.loop, &rig.link->redial);
    engine_give_back();
    engine_job_close(rig.job);
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        close(fds[i]);
}
