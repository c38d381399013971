#include "daemon/engine/pace.h"

#include "daemon/engine/crew.h"
#include "daemon/engine/job.h"
#include "proto/base/clock.h"

#include <numa.h>
#include <sched.h>
#include <unistd.h>

/* Long enough that the cost of waking up is lost in the wait. */
#define SPIN (500 * MICROSECOND)
/* Between yields, while nobody is known to want the CPU: a little over a round trip. */
#define HOLD (50 * MICROSECOND)
/* A yield this long went to a process that computes. One that sleeps is woken ahead of it, and one that
 * yields is not, so for a while the engine sleeps instead. */
#define YIELD_LOST MILLISECOND
#define SHY_FOR (20 * MILLISECOND)

static enum {
    ALONE,  /* it has a CPU to itself */
    PAIRED, /* with the node's only rank, which waits for nothing but the engine */
    AMONG_MANY
} company;

static void keep_near_nic(cpu_set_t *cpus, int numa_node)
{
    cpu_set_t near;
    CPU_ZERO(&near);
    for (int cpu = 0; numa_node >= 0 && cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus) && numa_node_of_cpu(cpu) == numa_node)
            CPU_SET(cpu, &near);
    if (CPU_COUNT(&near) > 0)
        *cpus = near;
}

void pace_review(void)
{
    uint32_t flags = 0;
    int numa_node = -1;
    long spare_cpus = sysconf(_SC_NPROCESSORS_ONLN);
    LIST_FOR_EACH (node, &engine.ports) {
        const struct engine_job *job = ((struct port *)node)->job;
        flags |= job->flags;
        const struct driver *driver = job->fabric->rails[0].driver;
        numa_node = driver->numa_node < 0 ? numa_node : driver->numa_node;
        spare_cpus--;
    }
    int pid = flags & JOB_FULL && engine.ports.next == engine.ports.previous
                  ? ((struct port *)engine.ports.next)->pid
                  : 0;
    /* A yield does not reach another session's or service's process until that one has had its fair share. */
    const cpu_set_t *given = &engine.settings->cpus;
    bool is_told = CPU_COUNT(given) > 0 || engine.settings->threads > 1;
    bool can_pair = !is_told && pid != 0 && !(flags & JOB_CROWDED) && getsid(pid) == getsid(0);
    company = !(flags & JOB_FULL) ? ALONE : can_pair ? PAIRED : AMONG_MANY;
    cpu_set_t cpus;
    sched_getaffinity(company == PAIRED ? pid : getpid(), sizeof(cpus), &cpus);
    keep_near_nic(&cpus, numa_node);
    pthread_setaffinity_np(engine.thread, sizeof(cpus), CPU_COUNT(given) > 0 ? given : &cpus);
    crew_place(is_told                              ? ENGINE_THREADS_MAX
               : company == ALONE && spare_cpus > 1 ? (unsigned)spare_cpus
                                                    : 1,
               CPU_COUNT(given) > 0 ? given : &cpus);
}

bool pace_after_pass(bool has_worked)
{
    static int64_t last_work, last_yield, shy_until;
    int64_t now = engine.now;
    if (has_worked)
        last_work = now;
    if (now < shy_until || now - last_work > SPIN)
        return !has_worked;
    bool is_wanted = company == AMONG_MANY ? !has_worked : company == PAIRED && engine_has_served_rank;
    if (is_wanted || (!has_worked && now - last_yield > HOLD)) {
        int64_t before = clock_now();
        sched_yield();
        last_yield = clock_now();
        if (last_yield - before > YIELD_LOST)
            shy_until = last_yield + SHY_FOR;
    }
    return false;
}
