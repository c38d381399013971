#include "libclient/core/events.h"

#include "proto/base/futex.h"

#include <string.h>

enum stage {
    NONE,
    DUE,
    RUNNING,
    PREPARED,
    CONTINUED,
    RESTARTED
};

struct handlers {
    size_t count;
    struct {
        belay_event_fn run;
        void *context;
    } list[BELAY_EVENT_HANDLERS_MAX];
};

static struct handlers handlers;
static _Atomic uint32_t stage;

static bool move(uint32_t from, enum stage to)
{
    bool moved = atomic_compare_exchange_strong(&stage, &from, to);
    if (moved)
        futex_wake(&stage, INT_MAX);
    return moved;
}

static bool await_stage(enum stage wanted, int64_t deadline)
{
    for (uint32_t seen; (seen = atomic_load(&stage)) != wanted;) {
        int64_t left = deadline - clock_now();
        if (left <= 0)
            return false;
        futex_wait(&stage, seen, left);
    }
    return true;
}

int events_prepare(int64_t deadline, struct reason *why)
{
    if (!await_stage(NONE, deadline))
        return fail(why, -ETIMEDOUT, "is still in its handlers from the last checkpoint");
    if (gate_take(deadline) < 0)
        return fail(why, -ETIMEDOUT, "has a thread that does not return from the library");
    bool any = handlers.count > 0;
    if (any) {
        move(NONE, DUE);
        core_add_chore(CHORE_CHECKPOINT_EVENT);
    }
    gate_give_back();
    if (any && !await_stage(PREPARED, deadline))
        return fail(why, -ETIMEDOUT, "has checkpoint handlers, and %s in time",
                    atomic_load(&stage) == DUE ? "did not call the library" : "they did not return");
    return 0;
}

void events_conclude(enum belay_event outcome)
{
    enum stage last = outcome == BELAY_EVENT_RESTART ? RESTARTED : CONTINUED;
    if (!move(DUE, NONE) && !move(RUNNING, last))
        move(PREPARED, last);
}

int events_run_if_due(void)
{
    core.chores &= ~(uint32_t)CHORE_CHECKPOINT_EVENT;
    if (!move(DUE, RUNNING))
        return 0;
    struct handlers now = handlers;
    gate_leave(0);
    for (size_t i = now.count; i-- > 0;)
        now.list[i].run(now.list[i].context, BELAY_EVENT_CHECKPOINT);
    move(RUNNING, PREPARED);
    while (atomic_load(&stage) == PREPARED)
        futex_wait(&stage, PREPARED, FUTEX_FOREVER);
    enum belay_event outcome = atomic_load(&stage) == RESTARTED ? BELAY_EVENT_RESTART : BELAY_EVENT_CONTINUE;
    for (size_t i = 0; i < now.count; i++)
        now.list[i].run(now.list[i].context, outcome);
    futex_store_and_wake(&stage, NONE);
    return gate_enter();
}

int belay_event_add(struct belay_endpoint *endpoint, belay_event_fn handler, void *context)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    if (handlers.count == BELAY_EVENT_HANDLERS_MAX)
        return gate_leave(
            fail(last_error(), -ENOSPC, "a process can set %d event handlers", BELAY_EVENT_HANDLERS_MAX));
    handlers.list[handlers.count].run = handler;
    handlers.list[handlers.count++].context = context;
    return gate_leave(0);
}

int belay_event_remove(struct belay_endpoint *endpoint, belay_event_fn handler, void *context)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    for (size_t i = 0; i < handlers.count; i++) {
        if (handlers.list[i].run == handler && handlers.list[i].context == context) {
            memmove(&handlers.list[i], &handlers.list[i + 1],
                    (--handlers.count - i) * sizeof(handlers.list[0]));
            return gate_leave(0);
        }
    }
    return gate_leave(fail(last_error(), -ENOENT, "no such event handler is set"));
}
