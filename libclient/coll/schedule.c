#include "libclient/coll/schedule.h"

#include "libclient/coll/memory.h"

#include <string.h>

#define SEGMENTS_MAX 1024

struct scratch {
    struct scratch *next;
    char *bytes;
    size_t length;
    bool is_shared;
};

void schedule_init(struct schedule *schedule)
{
    memset(schedule, 0, offsetof(struct schedule, reducer));
    schedule->steps = schedule->first_steps;
    schedule->capacity = STEPS_INLINE;
}

static void release_steps(struct schedule *schedule)
{
    if (schedule->steps != schedule->first_steps)
        memory_give_back(schedule->steps, schedule->capacity * sizeof(struct step));
}

void schedule_release(struct schedule *schedule)
{
    release_steps(schedule);
    for (struct scratch *scratch; (scratch = schedule->scratch);) {
        schedule->scratch = scratch->next;
        if (scratch->bytes)
            (scratch->is_shared ? memory_give_back_shared : memory_give_back)(scratch->bytes,
                                                                              scratch->length);
        memory_give_back(scratch, sizeof(*scratch));
    }
}

static char *add_scratch(struct schedule *schedule, size_t length, bool is_shared)
{
    struct scratch *scratch = memory_take(sizeof(*scratch));
    if (scratch) {
        char *shared = is_shared ? memory_take_shared(length) : NULL;
        *scratch = (struct scratch){schedule->scratch, shared ? shared : memory_take(length), length, shared};
        schedule->scratch = scratch;
    }
    schedule->lacks_memory |= !scratch || !scratch->bytes;
    return scratch ? scratch->bytes : NULL;
}

char *schedule_scratch(struct schedule *schedule, size_t length)
{
    return add_scratch(schedule, length, false);
}

char *schedule_shared_scratch(struct schedule *schedule, size_t length)
{
    return add_scratch(schedule, length, true);
}

static NOINLINE bool grow(struct schedule *schedule)
{
    size_t capacity = schedule->capacity * 4;
    struct step *steps = schedule->lacks_memory ? NULL : memory_take(capacity * sizeof(*steps));
    schedule->lacks_memory = !steps;
    if (!steps)
        return false;
    memcpy(steps, schedule->steps, schedule->count * sizeof(*steps));
    release_steps(schedule);
    schedule->steps = steps;
    schedule->capacity = capacity;
    return true;
}

static ALWAYS_INLINE void add(struct schedule *schedule, struct step step)
{
    step.flags |= schedule->flags;
    if (likely(schedule->count < schedule->capacity) || grow(schedule))
        schedule->steps[schedule->count++] = step;
}

void schedule_wait(struct schedule *schedule)
{
    if (schedule->count > 0 && schedule->steps[schedule->count - 1].kind != STEP_WAIT)
        add(schedule, (struct step){.kind = STEP_WAIT});
}

void schedule_send(struct schedule *schedule, uint32_t peer, const char *from, size_t length)
{
    if (length > 0 || schedule->keeps_empty_messages)
        add(schedule, (struct step){STEP_SEND, 0, peer, length, .from = from});
}

void schedule_receive(struct schedule *schedule, uint32_t peer, char *to, size_t length)
{
    if (length > 0 || schedule->keeps_empty_messages)
        add(schedule, (struct step){STEP_RECEIVE, 0, peer, length, .to = to});
}

void schedule_copy(struct schedule *schedule, const char *from, char *to, size_t length)
{
    if (length > 0 && from != to)
        add(schedule, (struct step){STEP_COPY, 0, 0, length, .from = from, .to = to});
}

const char *schedule_stage(struct schedule *schedule, uint32_t reader, const char *from, char *stage,
                           size_t length)
{
    if (from == stage || memory_is_shared(from, length))
        return from;
    if (length > 0)
        add(schedule, (struct step){STEP_COPY, STEP_FILLS_STAGE, reader, length, .from = from, .to = stage});
    return stage;
}

void schedule_reduce(struct schedule *schedule, const char *left, const char *right, char *to, size_t length)
{
    char *result = to == left && !schedule->reducer.kernel ? (char *)right : to;
    if (length > 0)
        add(schedule, (struct step){STEP_REDUCE, 0, 0, length, left, right, result});
    schedule_copy(schedule, result, to, length);
}

void schedule_combine(struct schedule *schedule, uint32_t peer, bool peer_is_left, const char *mine, char *to,
                      size_t length)
{
    if (schedule->reducer.kernel || length == 0) {
        if (length > 0)
            add(schedule, (struct step){peer_is_left ? STEP_RECEIVE_LEFT : STEP_RECEIVE_RIGHT, 0, peer,
                                        length, .from = mine, .to = to});
        schedule_wait(schedule);
        return;
    }
    if (length > schedule->landing_length) {
        schedule->landing = schedule_scratch(schedule, length);
        schedule->landing_length = length;
    }
    char *message = schedule->landing;
    schedule_receive(schedule, peer, message, length);
    schedule_wait(schedule);
    schedule_reduce(schedule, peer_is_left ? message : mine, peer_is_left ? mine : message, to, length);
}

size_t schedule_segment(size_t length, size_t wanted, size_t element)
{
    if (length <= wanted)
        return length;
    size_t segment = max_u64(wanted, round_up(length / SEGMENTS_MAX, PAGE_BYTES));
    return max_u64(segment / element, 1) * element;
}
