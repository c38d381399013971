#include "tests/simulation/events.h"

#include "tools/belay/cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>

#define INTERPOSED __attribute__((visibility("default")))
#define BOOT (1000 * SECOND)

struct entry {
    int64_t at;
    uint64_t serial;
    struct event event;
};

struct events events = {.now = BOOT};

static struct entry *heap;
static size_t count, room;

static bool is_before(const struct entry *a, const struct entry *b)
{
    return a->at != b->at ? a->at < b->at : a->serial < b->serial;
}

static void rise(size_t place, struct entry entry)
{
    for (; place > 0 && is_before(&entry, &heap[(place - 1) / 2]); place = (place - 1) / 2)
        heap[place] = heap[(place - 1) / 2];
    heap[place] = entry;
}

static void push(struct entry entry)
{
    if (count == room)
        heap = or_exit(realloc(heap, (room = 2 * room + 64) * sizeof(*heap)));
    rise(count++, entry);
}

static struct entry pop(void)
{
    struct entry first = heap[0];
    size_t hole = 0;
    count--;
    for (size_t child = 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && is_before(&heap[child + 1], &heap[child]);
        heap[hole] = heap[child];
        hole = child;
    }
    rise(hole, heap[count]);
    return first;
}

void events_add(int64_t delay, struct event event)
{
    static uint64_t serial;
    push((struct entry){events.now + (delay > 0 ? delay : 0), serial++, event});
}

void events_add_in_order(int64_t *last, int64_t delay, struct event event)
{
    *last = events.now + delay > *last ? events.now + delay : *last;
    events_add(*last - events.now, event);
}

static int64_t held_until(const struct event *event)
{
    if (!event->on)
        return 0;
    return event->from && event->from != event->on
               ? (int64_t)max_u64((uint64_t)event->on->cut_until, (uint64_t)event->from->cut_until)
               : event->on->frozen_until;
}

bool events_step(int64_t deadline)
{
    if (count == 0 || heap->at > deadline) {
        events.now = deadline > events.now ? deadline : events.now;
        return false;
    }
    struct entry entry = pop();
    events.now = entry.at;
    if ((entry.at = held_until(&entry.event)) <= events.now)
        entry.event.run(entry.event.subject, entry.event.value);
    else if (entry.at != FOREVER)
        push(entry);
    if (events.after_each)
        events.after_each();
    return true;
}

/* SplitMix64. */
uint64_t draw(uint64_t bound)
{
    uint64_t value = events.dice += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return (value ^ value >> 31) % bound;
}

uint64_t draw_scale(uint64_t most)
{
    uint64_t bound = most >> draw(min_u64(10, 64 - (uint64_t)__builtin_clzl(most | 1)));
    return draw(bound + 1);
}

int64_t draw_work(int64_t most)
{
    return events.is_lockstep ? 0 : (int64_t)draw_scale((uint64_t)most);
}

int64_t draw_hop(const struct machine *from, const struct machine *to)
{
    return from == to           ? draw_work(100 * MICROSECOND)
           : events.is_lockstep ? MILLISECOND
                                : draw_work(5 * MILLISECOND);
}

int64_t machine_clock(const struct machine *machine)
{
    return events.now + machine->clock_offset + events.now / 1000000 * machine->skew;
}

void violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("VIOLATION at %.6f s: ", (double)(events.now - BOOT) / SECOND);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    exit(1);
}

INTERPOSED int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    (void)clock_id;
    *tp = ns_to_timespec(events.now);
    return 0;
}

INTERPOSED ssize_t getrandom(void *buffer, size_t length, unsigned flags)
{
    (void)flags;
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)buffer)[i] = (unsigned char)draw(256);
    return (ssize_t)length;
}

INTERPOSED int epoll_wait(int epfd, struct epoll_event *ready, int maxevents, int timeout)
{
    (void)epfd, (void)ready, (void)maxevents;
    /* libev runs a timer only when its time is past. */
    int64_t deadline = events.now + timeout * MILLISECOND + MICROSECOND;
    while (!events.wakes_loop && events_step(deadline))
        continue;
    return 0;
}
