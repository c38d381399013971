/* driver_conformance DRIVER [DEVICE DEVICE]: what driver/driver.h promises, between two processes that each
 * own a driver, as two daemons do. They meet over loopback. */
#include "driver/driver.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "tests/programs/check.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MEMORY_BYTES (2 * MIB)
#define PATIENCE (120 * SECOND)
#define OK(call) CHECK((call) == 0 || !fprintf(stderr, "%s\n", why.text))

struct end {
    struct driver_link *link;
    uint64_t sent, received;
    bool broken;
};

struct remote {
    uint64_t key, address;
};

static const struct driver_ops *ops;
static struct driver *driver;
static struct reason why;
static bool leads;
static int listener, side_channel;
static struct sockaddr_in meeting_point = {.sin_family = AF_INET};
static struct end ends[20];
static struct driver_range range;
static unsigned char *bytes;
static struct driver_memory *memory;
static struct remote remote;
static int accesses_done, accesses_cancelled;
static size_t checked_on_arrival; /* bytes of our memory that must be filled when a message comes */

static size_t length_of(uint64_t number)
{
    static const size_t longest[] = {8, 256, 4096, DRIVER_MESSAGE_MAX};
    size_t limit = longest[number % 16 < 12 ? number % 2 : 2 + number % 2];
    return number % 5 == 0 ? limit : (1 + mix(number) % (limit / 8)) * 8;
}

static void on_received(void *context, const void *message, size_t length)
{
    struct end *end = context;
    CHECK(!end->broken && (uintptr_t)message % DRIVER_MESSAGE_UNIT == 0);
    CHECK_EQUAL(length, length_of(end->received));
    CHECK(is_filled(message, length, end->received + (uint64_t)(end - ends)));
    CHECK(is_filled(bytes + 1, checked_on_arrival, 7));
    end->received++;
}

static void on_accessed(struct driver_access *access, int error)
{
    CHECK(access->memory == memory && (error == 0 || error == -ECANCELED));
    accesses_done += error == 0;
    accesses_cancelled += error < 0;
}

static void on_broken(void *context, const char *cause)
{
    struct end *end = context;
    CHECK(!end->broken && *cause != '\0');
    end->broken = true;
}

static void step(void)
{
    static int64_t last_event;
    for (size_t i = 0; i < LENGTH(ends); i++)
        if (ends[i].link)
            ops->flush(ends[i].link);
    if (ops->poll(driver) > 0 || last_event == 0)
        last_event = clock_now();
    CHECK(clock_now() - last_event < PATIENCE);
    sched_yield();
}

static void swap_bytes(void *data, size_t length)
{
    CHECK_EQUAL(write_fully(side_channel, data, length), 0);
    while (poll(&(struct pollfd){.fd = side_channel, .events = POLLIN}, 1, 0) == 0)
        step();
    CHECK_EQUAL(read_fully(side_channel, data, length), length);
}

static void meet(void)
{
    swap_bytes(&(char){0}, 1);
}

static bool try_to_send(struct end *end)
{
    void *room = ops->reserve(end->link);
    if (room) {
        fill(room, length_of(end->sent), end->sent + (uint64_t)(end - ends));
        ops->send(end->link, length_of(end->sent++));
    }
    return room;
}

static void send_one(struct end *end)
{
    while (!try_to_send(end)) {
        CHECK(!end->broken);
        step();
    }
}

static void receive_until(const struct end *end, uint64_t count)
{
    while (end->received < count) {
        CHECK(!end->broken);
        step();
    }
}

static void open_end(struct end *end)
{
    struct driver_card card;
    *end = (struct end){0};
    int fd = leads ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    CHECK(!leads || connect(fd, (struct sockaddr *)&meeting_point, sizeof(meeting_point)) == 0);
    OK(ops->open_link(driver, end, &end->link, &card, &why));
    swap_bytes(&card, sizeof(card));
    OK(ops->connect_link(end->link, &card, fd, &why));
    meet();
}

static void close_end(struct end *end)
{
    if (end->link)
        ops->close_link(end->link);
    end->link = NULL;
}

static void start(bool puts, struct driver_access *access, size_t offset, size_t length)
{
    *access = (struct driver_access){memory, bytes + offset, length, remote.key, remote.address + offset};
    while ((puts ? ops->put : ops->get)(ends->link, access) == -EAGAIN)
        step();
}

static void await_accesses(int count)
{
    while (accesses_done < count) {
        CHECK(!ends->broken);
        step();
    }
}

/* The first few links get more than a send queue holds. */
static uint64_t messages_for(size_t link)
{
    return link < 3 ? 200 : 32;
}

static void messages_arrive_whole_and_in_order_on_each_link(void)
{
    /* So many that verbs needs more receive buffers than it begins with. */
    for (size_t i = 1; i < LENGTH(ends); i++)
        open_end(&ends[i]);
    for (uint64_t round = 0; round < messages_for(0); round++)
        for (size_t i = 0; i < LENGTH(ends) && round < messages_for(i); i++)
            send_one(&ends[i]);
    for (size_t i = 0; i < LENGTH(ends); i++)
        receive_until(&ends[i], messages_for(i));
}

static void a_peer_that_does_not_poll_pushes_back_and_loses_nothing(void)
{
    uint64_t count = 0;
    if (leads) {
        for (int refusals = 0; refusals < 50; step())
            refusals = try_to_send(ends) ? 0 : refusals + 1;
        count = ends->sent;
        CHECK_EQUAL(write_fully(side_channel, &count, sizeof(count)), 0);
    } else {
        CHECK_EQUAL(read_fully(side_channel, &count, sizeof(count)), sizeof(count));
        receive_until(ends, count);
    }
    CHECK(count > 0);
}

static void a_message_arrives_after_the_puts_before_it(void)
{
    static const size_t lengths[] = {1, 7, 4096, 70001, 3, MIB};
    struct driver_access accesses[LENGTH(lengths)];
    size_t total = 0;
    fill(bytes + 1, leads ? MEMORY_BYTES - 1 : 0, 7);
    for (size_t i = 0; i < LENGTH(lengths); total += lengths[i++])
        if (leads)
            start(true, &accesses[i], 1 + total, lengths[i]);
    if (leads) {
        send_one(ends);
        await_accesses(LENGTH(lengths));
    } else {
        checked_on_arrival = total;
        receive_until(ends, 1);
        CHECK(bytes[0] == 0 && bytes[1 + total] == 0);
    }
}

static void both_ends_get_more_than_can_be_under_way(void)
{
    static struct driver_access accesses[3 * DRIVER_ACCESSES_MAX];
    size_t half = MEMORY_BYTES / 2, length = half / LENGTH(accesses), theirs = leads ? half : 0;
    fill(bytes + half - theirs, half, leads);
    meet();
    for (size_t i = 0; i < LENGTH(accesses); i++)
        start(false, &accesses[i], theirs + i * length, length);
    await_accesses(LENGTH(accesses));
    CHECK(is_filled(bytes + theirs, length * LENGTH(accesses), !leads));
}

static void a_batch_rings_one_doorbell(void)
{
    struct driver_counters before = driver->counters;
    for (int i = 0; i < 6; i++)
        CHECK(try_to_send(ends));
    ops->flush(ends->link);
    CHECK_EQUAL(driver->counters.work_requests - before.work_requests, 6);
    CHECK_EQUAL(driver->counters.doorbells - before.doorbells, 1);
    receive_until(ends, 6);
}

static void an_armed_driver_is_quiet_until_a_message_comes(void)
{
    struct pollfd wait = {.fd = driver->fd, .events = POLLIN};
    for (uint64_t round = 1; round <= 3; round++) {
        do
            ops->arm(driver);
        while (ops->poll(driver) > 0 || (!ops->has_ticks && poll(&wait, 1, 20) == 1));
        char turn = 0;
        CHECK(write_fully(side_channel, &turn, 1) == 0 && read_fully(side_channel, &turn, 1) == 1);
        if (leads) {
            send_one(ends);
        } else {
            CHECK_EQUAL(poll(&wait, 1, (int)(PATIENCE / MILLISECOND)), 1);
            receive_until(ends, round);
        }
        meet();
    }
}

/* Only the sender of a message learns that the other end of a queue pair has gone. */
static void await_break(void)
{
    while (!ends->broken) {
        if (ends->sent < 4)
            try_to_send(ends);
        step();
    }
}

static void reach_badly(bool puts, struct remote wrong)
{
    static struct driver_access access;
    if (leads) {
        remote = wrong;
        memset(bytes, 1, 16);
        start(puts, &access, 0, 16);
        await_break();
        close_end(ends);
        CHECK_EQUAL(accesses_done + accesses_cancelled, 1);
        CHECK(bytes[0] == 1 && (puts || accesses_cancelled == 1));
    }
    while (!leads && !ends->broken && poll(&(struct pollfd){.fd = side_channel, .events = POLLIN}, 1, 0) == 0)
        step();
    close_end(ends);
    meet();
    CHECK(leads || (bytes[0] == 0 && memcmp(bytes, bytes + 1, MEMORY_BYTES + 15) == 0));
}

static void a_put_past_the_end_breaks_the_link_and_writes_nothing(void)
{
    reach_badly(true, (struct remote){remote.key, remote.address + MEMORY_BYTES - 8});
}

static void a_get_with_a_wrong_key_breaks_the_link(void)
{
    reach_badly(false, (struct remote){remote.key ^ 0x55, remote.address});
}

static void a_deregistered_key_is_dead(void)
{
    struct driver_memory *gone;
    OK(ops->register_memory(driver, &range, &gone, &why));
    struct remote stale = {gone->key, (uintptr_t)bytes};
    ops->deregister_memory(driver, gone);
    swap_bytes(&stale, sizeof(stale));
    reach_badly(true, stale);
}

static void a_closed_peer_breaks_the_link(void)
{
    if (!leads)
        close_end(ends);
    meet();
    if (leads)
        await_break();
}

static void closing_cancels_every_access(void)
{
    static struct driver_access accesses[4];
    for (size_t i = 0; i < LENGTH(accesses); i++)
        start(i % 2, &accesses[i], i * 64, 64);
    close_end(ends);
    CHECK_EQUAL(accesses_cancelled, LENGTH(accesses));
}

static void run(const struct scenario *scenario)
{
    memset(bytes, 0, MEMORY_BYTES + 16);
    accesses_done = accesses_cancelled = 0;
    checked_on_arrival = 0;
    remote = (struct remote){memory->key, (uintptr_t)bytes};
    swap_bytes(&remote, sizeof(remote));
    open_end(ends);
    scenario->run();
    meet();
    for (size_t i = 0; i < LENGTH(ends); i++)
        close_end(&ends[i]);
    meet();
    if (leads)
        printf("passed %s\n", scenario->name);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static const struct driver_events events = {on_received, on_accessed, on_broken};
    static const struct scenario scenarios[] = {
        SCENARIO(a_put_past_the_end_breaks_the_link_and_writes_nothing),
        SCENARIO(a_get_with_a_wrong_key_breaks_the_link),
        SCENARIO(a_deregistered_key_is_dead),
        SCENARIO(a_closed_peer_breaks_the_link),
        SCENARIO(closing_cancels_every_access),
        SCENARIO(messages_arrive_whole_and_in_order_on_each_link),
        SCENARIO(a_peer_that_does_not_poll_pushes_back_and_loses_nothing),
        SCENARIO(a_message_arrives_after_the_puts_before_it),
        SCENARIO(both_ends_get_more_than_can_be_under_way),
        SCENARIO(a_batch_rings_one_doorbell),
        SCENARIO(an_armed_driver_is_quiet_until_a_message_comes),
    };
    CHECK(argc == 2 || argc == 4);
    enum driver_kind kind = DRIVER_TCP;
    while (kind < DRIVER_LIBFABRIC && strcmp(argv[1], driver_kind_name(kind)) != 0)
        kind++;
    ops = driver_module(kind, &why)->ops;
    int sides[2];
    meeting_point.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof(meeting_point);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&meeting_point, length) == 0 && listen(listener, 4) == 0 &&
          getsockname(listener, (struct sockaddr *)&meeting_point, &length) == 0 &&
          socketpair(AF_UNIX, SOCK_STREAM, 0, sides) == 0);
    pid_t follower = fork();
    leads = follower != 0;
    side_channel = sides[leads];
    close(sides[!leads]);

    struct driver_settings settings = DRIVER_SETTINGS_DEFAULT;
    settings.device = argc == 4 ? argv[2 + leads] : NULL;
    settings.memory_needed = 2 * MEMORY_BYTES;
    settings.provider = getenv("BELAY_PROVIDER");
    struct driver_port ports[DRIVER_PORTS_MAX];
    CHECK(ops->find_ports(&settings, ports, &why) > 0);
    OK(ops->open(&settings, &events, &driver, &why));
    int file = memfd_create("conformance", 0);
    CHECK_EQUAL(ftruncate(file, MEMORY_BYTES + 2 * PAGE_BYTES), 0);
    bytes = mmap(NULL, MEMORY_BYTES + PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, PAGE_BYTES);
    range = (struct driver_range){bytes, MEMORY_BYTES, file, PAGE_BYTES};
    signal(SIGPIPE, SIG_IGN);
    OK(ops->register_memory(driver, &range, &memory, &why));
    for (size_t i = 0; i < LENGTH(scenarios); i++)
        run(&scenarios[i]);
    ops->deregister_memory(driver, memory);
    ops->close(driver);
    int status = 0;
    CHECK(!leads || (waitpid(follower, &status, 0) == follower && status == 0));
    return 0;
}
