#include "tests/simulation/faults.h"

#include "tests/simulation/cluster.h"

#include <stdlib.h>

#define CALM_EVENTS_MOST 120 /* for each node. A start and a checkpoint take about half that. */
#define HARMLESS_DELAY SECOND

struct faults faults;

static uint64_t countdown, left_in_storm, kinds_in_storm;

/* The job's ckptd there, or NULL. */
static struct ckptd *running_on(const struct machine *machine)
{
    struct ckptd *ckptd = machine->ckptd;
    return ckptd && !ckptd->is_gone && ckptd->has_gone_on ? ckptd : NULL;
}

static bool cut_off(struct machine *machine, int64_t until, bool freezes)
{
    if (machine->cut_until >= until)
        return false;
    machine->cut_at = machine->cut_until > events.now ? machine->cut_at : events.now;
    machine->cut_until = until;
    machine->frozen_until = freezes ? until : machine->frozen_until;
    machine->is_at_fault |= until - machine->cut_at > HARMLESS_DELAY;
    if (running_on(machine) && until - machine->cut_at >= NODE_TIMEOUT)
        belayd_watch(machine->ckptd);
    return true;
}

/* Each of these returns false if there is nothing for it to happen to. */

static bool delay(struct machine *machine)
{
    return cut_off(machine, events.now + draw_work(NODE_TIMEOUT / 2), draw(2));
}

static bool stall(struct machine *machine)
{
    return cut_off(machine, events.now + NODE_TIMEOUT / 2 + (int64_t)draw(3 * NODE_TIMEOUT / 2), draw(2));
}

static bool isolate(struct machine *machine)
{
    return cut_off(machine, FOREVER, false);
}

static bool power_off(struct machine *machine)
{
    if (!cut_off(machine, FOREVER, true))
        return false;
    if (machine->ckptd)
        ckptd_kill(machine->ckptd);
    return true;
}

/* Hosts that are listed together stand together. */
static bool power_rack_off(struct machine *machine)
{
    bool has_happened = power_off(machine);
    for (uint64_t i = draw(8); has_happened && i > 0 && ++machine < cluster.machines + cluster.machine_count;
         i--)
        power_off(machine);
    return has_happened;
}

static bool kill_ckptd(struct machine *machine)
{
    if (!machine->ckptd || machine->ckptd->is_gone)
        return false;
    ckptd_kill(machine->ckptd);
    return machine->is_at_fault = true;
}

static bool kill_relay(struct machine *machine)
{
    if (!machine->relay || !machine->ckptd || machine->ckptd->is_gone)
        return false;
    relay_kill(machine->relay);
    machine->relay = NULL;
    return machine->is_at_fault = true;
}

static bool kill_rank(struct machine *machine)
{
    struct ckptd *ckptd = running_on(machine);
    if (!ckptd || ckptd->is_ending)
        return false;
    ckptd_lose_rank(ckptd);
    return true;
}

static bool lose_link(struct machine *machine)
{
    struct ckptd *ckptd = running_on(machine);
    if (!ckptd || ckptd->node == 0 || ckptd->daemon.has_lost_parent)
        return false;
    ckptd->daemon.has_lost_parent = true;
    belayd_watch(ckptd);
    return machine->is_at_fault = ckptd->job->nodes[tree_parent(ckptd->node)]->machine->is_at_fault = true;
}

static bool replace_daemon(struct machine *machine)
{
    struct ckptd *ckptd = running_on(machine);
    if (ckptd)
        belayd_replace(ckptd);
    return ckptd;
}

static bool fail_store(struct machine *machine)
{
    struct ckptd *ckptd = running_on(machine);
    return ckptd && !ckptd->store_fails && (ckptd->store_fails = true);
}

static bool have_rank_refuse(struct machine *machine)
{
    struct ckptd *ckptd = running_on(machine);
    return ckptd && !ckptd->daemon.refuses && (ckptd->daemon.refuses = true);
}

static bool fail_commit(struct machine *machine)
{
    (void)machine;
    return !faults.commit_fails && (faults.commit_fails = true);
}

static const struct {
    const char *name;
    bool (*happen)(struct machine *machine);
} kinds[FAULT_KINDS] = {
    {"delay", delay},
    {"long stall", stall},
    {"host cut off", isolate},
    {"host dead", power_off},
    {"rack dead", power_rack_off},
    {"ckptd killed", kill_ckptd},
    {"relay killed", kill_relay},
    {"rank killed", kill_rank},
    {"link lost", lose_link},
    {"daemon replaced", replace_daemon},
    {"store failed", fail_store},
    {"rank refused", have_rank_refuse},
    {"commit failed", fail_commit},
};

static struct machine *machine_at(uint64_t place)
{
    return &cluster.machines[strtoul(faults.hosts->list[place].name + 1, NULL, 10)];
}

/* The first nodes and the relays matter most. */
static struct machine *draw_victim(void)
{
    uint64_t count = faults.hosts->count, choice = draw(16),
             place = choice == 0 ? draw(min_u64(count, 3)) : draw(count);
    while (choice == 1 && place > 0 && !machine_at(place)->relay)
        place--;
    return machine_at(place);
}

static void plan_storm(void)
{
    left_in_storm = 1 + draw(faults.storm_most);
    kinds_in_storm = 1; /* so that something can always happen */
    for (uint64_t i = 1 + draw(3); i > 0; i--)
        kinds_in_storm |= 1U << draw(FAULT_KINDS);
    countdown = 1 + draw(CALM_EVENTS_MOST * faults.hosts->count);
}

static void after_event(void)
{
    if (faults.left == 0 || --countdown > 0)
        return;
    uint64_t kind;
    while (!(kinds_in_storm >> (kind = draw(FAULT_KINDS)) & 1))
        continue;
    struct machine *victim = draw_victim();
    if (kinds[kind].happen(victim)) {
        if (faults.is_verbose)
            printf("%.6f: %s on n%td, cut off for %.3f s\n", (double)events.now / SECOND, kinds[kind].name,
                   victim - cluster.machines,
                   victim->cut_until > events.now ? (double)(victim->cut_until - events.now) / SECOND : 0);
        faults.counts->total++;
        faults.counts->of_kind[kind]++;
        faults.last_at = events.now;
        faults.left--;
    }
    countdown = 1 + draw_scale(CALM_EVENTS_MOST * faults.hosts->count / faults.storm_most / 2);
    if (--left_in_storm == 0)
        plan_storm();
}

void faults_begin(void)
{
    plan_storm();
    events.after_each = after_event;
}

void faults_print(const struct fault_counts *counts)
{
    for (size_t kind = 0; kind < FAULT_KINDS; kind++)
        printf("%s: %lu\n", kinds[kind].name, counts->of_kind[kind]);
}
