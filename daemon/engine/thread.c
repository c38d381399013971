#include "daemon/engine/thread.h"

#include "daemon/engine/crew.h"
#include "daemon/engine/events.h"
#include "daemon/engine/handshake.h"
#include "daemon/engine/inbound.h"
#include "daemon/engine/outbound.h"
#include "daemon/engine/pace.h"
#include "daemon/engine/remote_keys.h"
#include "proto/base/clock.h"

#include <errno.h>

#include <pthread.h>
#include <signal.h>

#define LOOP_EVERY MILLISECOND

static pthread_mutex_t baton = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t given_back = PTHREAD_COND_INITIALIZER;
static _Atomic bool wanted;
static ev_async nudge;

void engine_borrow(void)
{
    wanted = true;
    ev_async_send(engine.loop, &nudge);
    pthread_mutex_lock(&baton);
    ev_now_update(engine.loop);
}

void engine_give_back(void)
{
    wanted = false;
    pthread_cond_signal(&given_back);
    pthread_mutex_unlock(&baton);
}

static int serve_rail(struct rail *rail)
{
    /* What ranks have written leaves before anything slower is asked of the kernel. */
    int work = outbound_serve(rail);
    if (work > 0) {
        inbound_serve(rail); /* credit can ride along */
        links_flush(rail);
    }
    work += rail->driver->ops->poll(rail->driver);
    work += inbound_serve(rail);
    return work + links_flush(rail);
}

/* Returns 0 if there was nothing to do. */
static int pass(void)
{
    engine.now = clock_now();
    engine_has_served_rank = false;
    outbound_answer_doorbells();
    int work = crew_serve_rails(serve_rail);
    LIST_FOR_EACH (node, &engine.rails) {
        struct rail *rail = (struct rail *)node;
        if (!rail->needs_engine_alone)
            continue;
        rail->needs_engine_alone = false;
        work += links_take_put_off(rail);
        work += serve_rail(rail);
    }
    work += remote_keys_serve() + inbound_serve_waiting();
    /* One rail's records can be answered on another. */
    LIST_FOR_EACH (node, &engine.rails)
        work += links_flush((struct rail *)node);
    return work;
}

static void sleep_if_idle(void)
{
    crew_dismiss();
    outbound_arm(true);
    inbound_arm();
    LIST_FOR_EACH (node, &engine.rails)
        ((struct rail *)node)->driver->ops->arm(((struct rail *)node)->driver);
    /* The pass loads doorbells relaxed, and must not pass the sleep words. Pairs with
     * segment_ring_doorbell(). */
    atomic_thread_fence(memory_order_seq_cst);
    bool has_worked = pass() > 0;
    pace_after_pass(has_worked);
    ev_run(engine.loop, has_worked ? EVRUN_NOWAIT : EVRUN_ONCE);
    outbound_arm(false);
}

static void *run(void *unused)
{
    int64_t last_loop = 0;
    pthread_mutex_lock(&baton);
    for (;;) {
        while (wanted)
            pthread_cond_wait(&given_back, &baton);
        if (pace_after_pass(pass() > 0) && !wanted) {
            sleep_if_idle();
            last_loop = clock_now();
        } else if (engine.now - last_loop > LOOP_EVERY) {
            ev_run(engine.loop, EVRUN_NOWAIT);
            last_loop = engine.now;
        }
    }
    return unused;
}

static void ignore(struct ev_loop *loop, ev_async *watcher, int flags)
{
    (void)loop;
    (void)watcher;
    (void)flags;
}

int engine_start(struct reason *why)
{
    if (engine.loop)
        return 0;
    if (!(engine.loop = ev_loop_new(EVFLAG_NOENV)))
        return fail_errno(why, "belayd cannot start its engine");
    ev_async_init(&nudge, ignore);
    ev_async_start(engine.loop, &nudge);
    events_start();
    engine.limits = engine.settings->limits;

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = -handshakes_start();
    error = error != 0 ? error : pthread_create(&engine.thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        return pthread_setname_np(engine.thread, "belayd-engine");
    ev_loop_destroy(engine.loop);
    engine.loop = NULL;
    return fail(why, -error, "belayd cannot start its engine: %s", errno_text(error));
}
