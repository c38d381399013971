/* A model of ckptd/save/checkpoint.c. */
#include "tests/simulation/checks.h"

#include <errno.h>

#define STORING_MOST SECOND

/* Returns true for the last node. */
static bool count_in(struct tally *tally, const struct ckptd *ckptd)
{
    if (ckptd->attempt.number > tally->attempt)
        *tally = (struct tally){ckptd->attempt.number, 0};
    return ckptd->attempt.number == tally->attempt && ++tally->count == ckptd->job->layout->node_count;
}

static void begin(struct ckptd *ckptd, uint32_t attempt)
{
    ckptd->attempt = (__typeof__(ckptd->attempt)){.number = attempt};
    if (attempt != 0)
        ckptd_tell(ckptd, CHANNEL_PREPARE, (int)attempt, NULL, 0);
    ckptd->next_attempt = 0;
}

static void clear_away_if_over(struct ckptd *ckptd)
{
    if (ckptd->attempt.number != 0 && ckptd->attempt.is_ended && !ckptd->attempt.is_storing) {
        bool is_last = ckptd->attempt.is_committed && count_in(&ckptd->job->saved, ckptd);
        ckptd_tell(ckptd, CHANNEL_ENDED, (int)ckptd->attempt.number, NULL, 0);
        begin(ckptd, ckptd->next_attempt);
        if (is_last)
            cluster.on_saved();
    }
    ckptd_review(ckptd);
}

void saving_give_up(struct ckptd *ckptd)
{
    ckptd->next_attempt = 0;
    ckptd->attempt.is_ended = true;
    clear_away_if_over(ckptd);
}

static int store_error(struct ckptd *ckptd)
{
    bool fails = ckptd->store_fails;
    ckptd->store_fails = false;
    return fails ? -EIO : 0;
}

/* Two of its ranks share memory. */
static void ask_for_commit(struct ckptd *ckptd)
{
    const struct layout_node *self = &ckptd->job->layout->nodes[ckptd->node];
    int attempt = (int)ckptd->attempt.number;
    struct manifest_part parts[PARTS_EACH];
    checks_make_parts(ckptd, parts);
    count_in(&ckptd->job->stored, ckptd);
    ckptd_tell(ckptd, CHANNEL_TIES, attempt, &(struct channel_tie){self->first_rank + 1, self->first_rank},
               sizeof(struct channel_tie));
    ckptd_tell(ckptd, CHANNEL_COST, attempt, &(struct channel_cost){.lost_ms = 1},
               sizeof(struct channel_cost));
    ckptd_tell(ckptd, CHANNEL_STORED, attempt, parts, sizeof(parts));
}

static void on_stored(void *subject, uint64_t unused)
{
    (void)unused;
    struct ckptd *ckptd = subject;
    ckptd->attempt.is_storing = false;
    if (ckptd->is_gone)
        return;
    if (store_error(ckptd) < 0)
        belayd_answer(ckptd, CONTROL_COMMITTED, -EIO);
    else if (!ckptd->attempt.is_ended)
        ask_for_commit(ckptd);
    clear_away_if_over(ckptd);
}

void saving_on_daemon(struct ckptd *ckptd, enum control_type type, uint32_t attempt)
{
    bool is_current = attempt == ckptd->attempt.number && !ckptd->attempt.is_ended;
    if (type == CONTROL_PREPARE && ckptd->attempt.number != 0) {
        ckptd->next_attempt = attempt;
    } else if (type == CONTROL_PREPARE && !ckptd->is_closed) {
        begin(ckptd, attempt);
    } else if (type == CONTROL_FLUSH && is_current) {
        belayd_answer(ckptd, CONTROL_FLUSHED, store_error(ckptd));
    } else if (type == CONTROL_IMAGE && is_current) {
        ckptd_tell(ckptd, CHANNEL_SCRATCH_SAVED, (int)attempt, NULL, 0);
    } else if (type == CONTROL_ENDED) {
        ckptd->next_attempt *= ckptd->next_attempt != attempt;
        ckptd->attempt.is_ended |= attempt == ckptd->attempt.number;
        clear_away_if_over(ckptd);
    }
}

void saving_on_frame(struct ckptd *ckptd, const struct channel_frame *frame)
{
    const struct channel_answer *answer = (const void *)frame->body;
    if (frame->type == CHANNEL_CHECKPOINT && ckptd->attempt.number == 0 && !ckptd->is_ending)
        belayd_request(ckptd);
    if (ckptd->attempt.number == 0 || (uint32_t)frame->value != ckptd->attempt.number)
        return;
    if (frame->type == CHANNEL_PREPARED) {
        ckptd->attempt.generation = answer->result > 0 ? (uint32_t)answer->result : 0;
        belayd_answer(ckptd, CONTROL_PREPARED, answer->result < 0 ? answer->result : store_error(ckptd));
    } else if (frame->type == CHANNEL_SCRATCH_SAVED && !ckptd->attempt.is_ended) {
        ckptd->attempt.is_storing = true;
        events_add(draw_work(STORING_MOST), (struct event){on_stored, ckptd, .on = ckptd->machine});
    } else if (frame->type == CHANNEL_COMMITTED) {
        if ((ckptd->attempt.is_committed = answer->result == 0))
            checks_on_told_of_commit(ckptd);
        belayd_answer(ckptd, CONTROL_COMMITTED, answer->result);
    }
}
