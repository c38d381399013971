/* Simulated time, chance and machines. The process's clocks, its random bytes and libev's waits all come from
 * here, so a seed decides everything. */
#pragma once

#include "proto/base/clock.h"
#include "proto/base/text.h"

#define FOREVER INT64_MAX

struct machine {
    int64_t frozen_until;       /* it does nothing */
    int64_t cut_at, cut_until;  /* nothing reaches it or leaves it */
    int64_t clock_offset, skew; /* the second in parts per million */
    bool is_at_fault;           /* so it may be dropped from the job */
    uint64_t bytes;             /* that it has sent and been sent */
    struct ckptd *ckptd;        /* the last that was started there, or NULL */
    struct relay *relay;
};

extern struct events {
    int64_t now;
    uint64_t dice;
    bool is_lockstep; /* a hop between machines takes a millisecond, and nothing else takes any time */
    bool wakes_loop;
    void (*after_each)(void);
} events;

struct event {
    void (*run)(void *subject, uint64_t value);
    void *subject;
    uint64_t value;
    /* Either may be NULL. It waits while the first is frozen, or the two are cut off from each other. */
    struct machine *on, *from;
};

/* Those of one time run in the order that they were added. */
void events_add(int64_t delay, struct event event);
/* Not before `*last`, which it moves on. */
void events_add_in_order(int64_t *last, int64_t delay, struct event event);
/* Runs the next, or returns false at the deadline. */
bool events_step(int64_t deadline);

uint64_t draw(uint64_t bound);
/* Each power of two is as likely as the next. */
uint64_t draw_scale(uint64_t most);
/* For work that takes up to that long, and for a message. */
int64_t draw_work(int64_t most);
int64_t draw_hop(const struct machine *from, const struct machine *to);

int64_t machine_clock(const struct machine *machine);

/* Ends the simulation unless it holds. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1);
