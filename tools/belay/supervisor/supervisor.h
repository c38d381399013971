/* One start of a job, from calling its nodes to the verdict on how it ended. The other parts of `belay run`
 * put their handlers into `nodes` between supervisor_begin() and supervisor_run(). */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

struct outcome {
    int status;
    struct reason why; /* empty if all went well */
    bool is_accident;  /* so another try may go better */
    bool found_damage; /* a restart failed, and another generation might do better */
    bool blames_relay; /* one could not start a host, which we might */
};

extern struct start {
    struct launch *launch;
    bool is_running;
    bool has_started_up; /* a barrier or a checkpoint has shown the ranks to be past their own start */
    bool is_replaying;
    int preempted_by; /* a signal, or 0 */
    bool is_ending;
    bool is_closed; /* the nodes have been told to leave */
    struct outcome outcome;
    void (*on_preemption)(int signal);
} start;

void supervisor_begin(struct launch *launch);
/* Returns when every node has finished or been given up. It marks the launch's hosts that are lost. */
void supervisor_run(void);

/* The launch's own, which lasts from one start to the next. */
struct host *host_of(const struct node *node);

/* Ends the job for this cause. The first that is certain is the one reported, or else the first of all. */
void supervisor_fail(int status, enum failure_kind kind, const char *text);
/* The same for a job that cannot be started. */
void supervisor_refuse(const char *text);
void supervisor_end_by_signal(int signal);
