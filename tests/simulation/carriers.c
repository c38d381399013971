/* ckptd/relay/carrier.h over simulated launchers, and the relays that those start. */
#include "ckptd/relay/callers.h"
#include "ckptd/relay/carrier.h"
#include "proto/base/list.h"
#include "tests/simulation/cluster.h"
#include "tools/belay/cli.h"

#include <argz.h>
#include <stdlib.h>
#include <zstd.h>

#define LAUNCH_MOST (2 * SECOND)
#define SSH_FAILURE (255 << 8)

struct stream {
    struct bytes bytes;
    bool is_on_its_way, has_ended;
};

struct carrier {
    struct list ready;     /* among those that `belay run` has yet to look at */
    struct branch *branch; /* NULL once it has closed */
    struct relay *owner;   /* or NULL for `belay run` */
    struct machine *upper, *lower;
    struct stream down, up;
    bool is_launcher_gone;
    /* At the lower end. */
    struct bytes input;
    struct ckptd *ckptd;
    struct relay *relay;
};

struct relay {
    struct router router;
    struct machine *machine;
    struct carrier *channel;
    bool is_gone;
};

static struct list ready = {&ready, &ready};
static ev_check looker;

static struct relay *owner_of(const struct branch *branch)
{
    return branch->router->is_relay ? (struct relay *)branch->router : NULL;
}

static struct carrier *make(struct branch *branch, struct machine *lower)
{
    struct relay *owner = owner_of(branch);
    struct carrier *carrier = branch->carrier = or_exit(malloc(sizeof(*carrier)));
    *carrier =
        (struct carrier){.branch = branch, owner, owner ? owner->machine : &cluster.login, .lower = lower};
    list_init(&carrier->ready);
    return carrier;
}

static void deliver_down(void *subject, uint64_t unused);
static void deliver_up(void *subject, uint64_t unused);

static void dispatch(struct carrier *carrier, struct stream *stream)
{
    if (!stream->is_on_its_way)
        events_add(draw_hop(carrier->upper, carrier->lower),
                   stream == &carrier->up
                       ? (struct event){deliver_up, carrier, 0, carrier->upper, carrier->lower}
                       : (struct event){deliver_down, carrier, 0, carrier->lower, carrier->upper});
    stream->is_on_its_way = true;
}

static void count_bytes(struct carrier *carrier, const struct channel_frame *frame)
{
    uint64_t bytes = carrier->upper == carrier->lower ? 0 : sizeof(struct channel_header) + frame->length;
    REQUIRE(frame->length <= CHANNEL_BODY_MAX, "a frame of type %u is too long", frame->type);
    carrier->upper->bytes += bytes;
    carrier->lower->bytes += bytes;
}

static void end_stream(struct carrier *carrier, struct stream *stream)
{
    if (!stream->has_ended)
        dispatch(carrier, stream);
    stream->has_ended = true;
}

/* Now and then the last few bytes come later. Returns whether the stream's end has come. */
static bool take(struct carrier *carrier, struct stream *stream, struct bytes *into)
{
    size_t length = bytes_length(&stream->bytes), late = !events.is_lockstep && draw(16) == 0 ? draw(32) : 0;
    late = late < length ? late : 0;
    if (into && length > 0)
        bytes_append(into, stream->bytes.data + stream->bytes.start, length - late);
    stream->bytes.start += length - late;
    stream->is_on_its_way = false;
    if (late > 0)
        dispatch(carrier, stream);
    else
        bytes_free(&stream->bytes);
    return late == 0 && stream->has_ended;
}

void relay_kill(struct relay *relay)
{
    relay->is_gone = true;
    end_stream(relay->channel, &relay->channel->up);
    for (struct branch *branch = relay->router.branches;
         branch < relay->router.branches + relay->router.count; branch++)
        if (branch->carrier)
            end_stream(branch->carrier, &branch->carrier->down);
    bytes_free(&relay->router.shared);
    key_cache_clear(&relay->router.keys);
}

static void end_if_all_have_closed(struct relay *relay)
{
    for (size_t i = 0; i < relay->router.count; i++)
        if (!relay->router.branches[i].is_closed || relay->router.branches[i].carrier)
            return;
    relay_kill(relay);
}

static void forget(struct carrier *carrier)
{
    end_stream(carrier, &carrier->down);
    list_detach(&carrier->ready);
    bytes_free(&carrier->branch->input);
    carrier->branch->carrier = NULL;
    carrier->branch = NULL;
}

static void look(struct carrier *carrier)
{
    struct branch *branch = carrier->branch;
    if (!carrier->down.has_ended && bytes_length(&branch->input) > 0)
        router_on_input(branch);
    if (!carrier->is_launcher_gone)
        return;
    forget(carrier);
    router_on_closed(branch, (struct channel_closed){.pid = 1, .status = SSH_FAILURE});
    if (carrier->owner)
        end_if_all_have_closed(carrier->owner);
}

static void on_loop(struct ev_loop *loop, ev_check *watcher, int flags)
{
    (void)loop, (void)watcher, (void)flags;
    events.wakes_loop = false;
    for (struct list *next; (next = list_pop(&ready));) {
        list_init(next);
        look((struct carrier *)next);
    }
}

static void show_upper_end(struct carrier *carrier)
{
    if (!carrier->branch || (carrier->owner && carrier->owner->is_gone))
        return;
    if (carrier->owner) {
        look(carrier);
    } else if (list_is_empty(&carrier->ready)) {
        list_append(&ready, &carrier->ready);
        events.wakes_loop = true;
    }
}

static void deliver_up(void *subject, uint64_t unused)
{
    (void)unused;
    struct carrier *carrier = subject;
    carrier->is_launcher_gone |=
        take(carrier, &carrier->up, carrier->down.has_ended ? NULL : &carrier->branch->input);
    show_upper_end(carrier);
}

static void deliver_down(void *subject, uint64_t unused)
{
    (void)unused;
    struct carrier *carrier = subject;
    bool has_ended = take(carrier, &carrier->down, &carrier->input);
    for (struct channel_frame frame; bytes_take_frame(&carrier->input, &frame) > 0; free(frame.body)) {
        if (carrier->ckptd)
            ckptd_on_frame(carrier->ckptd, &frame);
        else if (!carrier->relay->is_gone)
            router_pass_down(&carrier->relay->router, &frame);
    }
    if (bytes_length(&carrier->input) == 0)
        bytes_free(&carrier->input);
    if (has_ended && carrier->ckptd)
        ckptd_on_frame(carrier->ckptd, NULL);
    else if (has_ended && carrier->relay)
        relay_kill(carrier->relay);
}

static struct shared *unpack_once(const struct router *router, const struct channel_frame *frame)
{
    static struct shared *newest, *last;
    static const struct router *last_router;
    static uint32_t last_serial;
    if (router->is_relay && router == last_router && router->shared_serial == last_serial)
        return last;
    last_router = router;
    last_serial = router->shared_serial;
    for (last = newest; last; last = last->older)
        if (last->packed.end == frame->length && memcmp(last->packed.data, frame->body, frame->length) == 0)
            return last;
    size_t length = ZSTD_getFrameContentSize(frame->body, frame->length);
    REQUIRE(length <= CHANNEL_BODY_MAX, "a shared part is too long");
    last = or_exit(malloc(sizeof(*last)));
    *last = (struct shared){newest, .plain = or_exit(malloc(length))};
    bytes_append(&last->packed, frame->body, frame->length);
    REQUIRE(ZSTD_decompress(last->plain, length, frame->body, frame->length) == length,
            "a shared part is damaged");
    return newest = last;
}

/* A ckptd gets CHANNEL_SHARED as a pointer, though all of its bytes count. */
void carrier_send(struct branch *branch, const struct channel_frame *frame)
{
    struct carrier *carrier = branch->carrier;
    if (!carrier || carrier->down.has_ended)
        return;
    count_bytes(carrier, frame);
    struct shared *shared =
        frame->type == CHANNEL_SHARED && !branch->is_relay ? unpack_once(branch->router, frame) : NULL;
    bytes_append_frame(
        &carrier->down.bytes,
        shared ? &(struct channel_frame){CHANNEL_SHARED, .length = sizeof(void *), (char *)&shared} : frame);
    dispatch(carrier, &carrier->down);
}

void channel_tell(struct carrier *channel, const struct channel_frame *frame)
{
    if (channel->up.has_ended)
        return;
    count_bytes(channel, frame);
    bytes_append_frame(&channel->up.bytes, frame);
    dispatch(channel, &channel->up);
}

void channel_close(struct carrier *channel)
{
    end_stream(channel, &channel->up);
}

static void pass_up(struct router *router, const struct channel_frame *frame)
{
    channel_tell(((struct relay *)router)->channel, frame);
}

void channel_become_relay(struct carrier *channel, const struct channel_relay *order)
{
    struct relay *relay = channel->relay = channel->lower->relay = or_exit(malloc(sizeof(*relay)));
    *relay = (struct relay){.machine = channel->lower, channel};
    router_init_relay(&relay->router, order, pass_up);
    struct carrier *own = channel->ckptd->channel = make(relay->router.branches, relay->machine);
    own->ckptd = channel->ckptd;
    channel->ckptd = NULL;
    router_pass_down(&relay->router, &(struct channel_frame){CHANNEL_ROLL_CALL, .line = EVERY_LINE});
}

static void on_launched(void *subject, uint64_t unused)
{
    (void)unused;
    struct carrier *carrier = subject;
    if (carrier->down.has_ended) {
        channel_close(carrier);
        return;
    }
    carrier->ckptd = ckptd_start(carrier->lower, carrier);
    bytes_append(&carrier->up.bytes, "Welcome!" CHANNEL_BANNER, strlen("Welcome!" CHANNEL_BANNER));
    dispatch(carrier, &carrier->up);
}

/* That leaves the other end alone, unless it is a relay's own ckptd. */
static void end_launcher(void *subject, uint64_t unused)
{
    (void)unused;
    struct carrier *carrier = subject;
    if (carrier->upper == carrier->lower && carrier->ckptd)
        ckptd_kill(carrier->ckptd);
    carrier->is_launcher_gone = true;
    show_upper_end(carrier);
}

void carrier_call(struct branch *branch, const char *strings, size_t length)
{
    const char *name = argz_next(strings, length, argz_next(strings, length, strings));
    struct carrier *carrier = make(branch, &cluster.machines[strtoul(name + 1, NULL, 10)]);
    if (branch->first == 0 && cluster.on_call)
        cluster.on_call();
    if (carrier->lower->cut_until == FOREVER && draw(4) != 0)
        events_add(draw_work(4 * LAUNCH_MOST), (struct event){end_launcher, carrier, .on = carrier->upper});
    else
        events_add(draw_hop(carrier->upper, carrier->lower) + draw_work(LAUNCH_MOST),
                   (struct event){on_launched, carrier, 0, carrier->lower, carrier->upper});
}

void carrier_hang_up(struct branch *branch, int64_t patience)
{
    struct carrier *carrier = branch->carrier ? branch->carrier : make(branch, &cluster.login);
    end_stream(carrier, &carrier->down);
    events_add(patience, (struct event){end_launcher, carrier, .on = carrier->upper});
}

void carrier_reap(struct branch *branch, int64_t deadline)
{
    struct carrier *carrier = branch->carrier;
    if (!carrier)
        return;
    forget(carrier);
    while (!carrier->is_launcher_gone && events_step(deadline))
        continue;
}

void carriers_init(struct ev_loop *loop, int lock)
{
    (void)lock;
    ev_set_cb(&looker, on_loop);
    ev_check_start(loop, &looker);
}

/* No simulated host calls back. */

void carrier_adopt(struct branch *branch, int socket, pid_t pid)
{
    violation("line %u has socket %d of process %d", branch->first, socket, pid);
}

int carrier_spawn(pid_t *pid, const char *program, char *const *words, bool is_launched, int channel,
                  int lock)
{
    (void)words, (void)is_launched, (void)channel, (void)lock;
    *pid = 0;
    violation("%s was to be run", program);
}

int carrier_reap_child(pid_t *pid, int64_t deadline)
{
    (void)deadline;
    *pid = 0;
    violation("there was a child");
}

int call_backs_listen(struct ev_loop *loop, const struct call_back_terms *terms,
                      void (*on_call)(int socket, const struct call_back *call), struct reason *why)
{
    (void)loop, (void)terms, (void)on_call, (void)why;
    violation("a call was awaited");
}

void call_backs_stop(void)
{
}
