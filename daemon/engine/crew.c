#include "daemon/engine/crew.h"

#include "proto/base/clock.h"
#include "proto/base/futex.h"

#include <sched.h>
#include <unistd.h>

#define CPUS_PER_THREAD 16
#define TURNS_MAX 16
#define WINDOW (2 * MILLISECOND)
/* Of a window: the time that serving rails side by side would save, for helpers to be woken; and to be kept.
 */
#define ENLIST_SHARE 8
#define KEEP_SHARE 32
#define SPINS_PER_YIELD 256

enum turn_state {
    TURN_OVER,
    TURN_OFFERED,
    TURN_TAKEN,
};

static struct turn {
    _Alignas(2 * CACHE_LINE) _Atomic uint32_t state;
    struct rail *rail;
    int (*serve)(struct rail *rail);
    int work;
    int64_t took;
} turns[TURNS_MAX];

static _Atomic uint32_t enlisted; /* helpers */
static pthread_t helpers[ENGINE_THREADS_MAX - 1];
static unsigned started, allowed;
static cpu_set_t places;
static int64_t window_began, saved;

unsigned crew_size_max(void)
{
    const struct engine_settings *settings = engine.settings;
    long wanted = settings->threads > 0            ? settings->threads
                  : CPU_COUNT(&settings->cpus) > 0 ? CPU_COUNT(&settings->cpus)
                                                   : 1 + sysconf(_SC_NPROCESSORS_ONLN) / CPUS_PER_THREAD;
    return (unsigned)min_u64((uint64_t)wanted, ENGINE_THREADS_MAX);
}

void crew_place(unsigned size, const cpu_set_t *cpus)
{
    allowed = (unsigned)min_u64(size, crew_size_max()) - 1;
    places = *cpus;
    for (unsigned i = 0; i < started; i++)
        pthread_setaffinity_np(helpers[i], sizeof(places), &places);
    crew_dismiss();
}

void crew_dismiss(void)
{
    if (enlisted > 0)
        enlisted = 0;
}

static void run_turn(struct turn *turn)
{
    int64_t began = clock_now();
    turn->work = turn->serve(turn->rail);
    turn->took = turn->work > 0 ? clock_now() - began : 0;
}

/* The exchange and the store hand the rail from one thread to the next. */
static void take_turn(struct turn *turn)
{
    if (atomic_load_explicit(&turn->state, memory_order_relaxed) != TURN_OFFERED ||
        !atomic_compare_exchange_strong(&turn->state, &(uint32_t){TURN_OFFERED}, TURN_TAKEN))
        return;
    run_turn(turn);
    atomic_store_explicit(&turn->state, TURN_OVER, memory_order_release);
}

static void spin(unsigned *spins)
{
    if (++*spins % SPINS_PER_YIELD == 0)
        sched_yield();
    __builtin_ia32_pause();
}

/* Each looks at another turn first, so that a rail tends to stay in one cache. */
static void *help(void *number)
{
    uint32_t own = (uint32_t)(uintptr_t)number;
    for (unsigned spins = 0;; spin(&spins)) {
        for (uint32_t count; (count = enlisted) <= own;)
            futex_wait(&enlisted, count, FUTEX_FOREVER);
        for (size_t i = 0; i < TURNS_MAX; i++)
            take_turn(&turns[(own + 1 + i) % TURNS_MAX]);
    }
    return NULL;
}

/* They inherit this thread's blocked signals and CPUs. */
static void enlist(unsigned count)
{
    while (started < count && pthread_create(&helpers[started], NULL, help, (void *)(uintptr_t)started) == 0)
        pthread_setname_np(helpers[started++], "belayd-helper");
    if (enlisted != min_u64(count, started))
        futex_store_and_wake(&enlisted, (uint32_t)min_u64(count, started));
}

static void serve_side_by_side(size_t count)
{
    engine.is_shared = true;
    for (size_t i = 0; i < count; i++)
        atomic_store_explicit(&turns[i].state, TURN_OFFERED, memory_order_release);
    for (size_t i = 0; i < count; i++)
        take_turn(&turns[i]);
    unsigned spins = 0;
    for (size_t i = 0; i < count; i++)
        while (atomic_load_explicit(&turns[i].state, memory_order_acquire) != TURN_OVER)
            spin(&spins);
    engine.is_shared = false;
}

static void review(size_t count)
{
    int64_t longest = 0, window = engine.now - window_began;
    for (size_t i = 0; i < count; i++) {
        saved += turns[i].took;
        longest = turns[i].took > longest ? turns[i].took : longest;
    }
    saved -= longest;
    if (window < WINDOW)
        return;
    enlist(saved > window / (enlisted > 0 ? KEEP_SHARE : ENLIST_SHARE) ? (unsigned)min_u64(allowed, count - 1)
                                                                       : 0);
    window_began = engine.now;
    saved = 0;
}

int crew_serve_rails(int (*serve)(struct rail *rail))
{
    bool may_share = allowed > 0 && engine.rails.next != engine.rails.previous;
    size_t count = 0;
    int work = 0;
    LIST_FOR_EACH (node, &engine.rails) {
        if (may_share && count < TURNS_MAX) {
            turns[count].rail = (struct rail *)node;
            turns[count++].serve = serve;
        } else {
            work += serve((struct rail *)node);
        }
    }
    if (count == 0)
        return work;
    if (enlisted > 0)
        serve_side_by_side(count);
    else
        for (size_t i = 0; i < count; i++)
            run_turn(&turns[i]);
    for (size_t i = 0; i < count; i++)
        work += turns[i].work;
    review(count);
    return work;
}
