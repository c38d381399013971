/* Who shuffles with whom. Every member works it out from the same summaries, and nothing here sends a
 * message.
 *
 * Stripe k belongs to a group's aggregator k % aggregators. An aggregator handles a *window* at a time, which
 * is a stripe, or a part of one if two stripes do not fit in its buffer.
 */
#pragma once

#include "libclient/io/shape.h"

/* What each member tells all the others as an access begins. */
struct summary {
    int64_t low, high; /* bounds of what it shuffles; equal if that is nothing */
    uint32_t node;
    int16_t error;
    uint16_t is_write;
};

#define NOT_AN_AGGREGATOR UINT32_MAX

struct plan {
    uint64_t stripe, window;
    uint32_t slots;                    /* windows in a buffer */
    uint32_t first_member, end_member; /* of this member's group */
    uint32_t aggregator_count;
    uint32_t my_turn;      /* this member's place among them */
    uint32_t *aggregators; /* members */
};

/* Fills in the sizes that are 0, and cuts the rest to what is possible. */
struct belay_file_hints plan_resolve_hints(const struct belay_file_hints *wanted, uint64_t block_size,
                                           uint32_t members);

size_t plan_room_bytes(const struct summary *summaries, uint32_t members);
/* `room` holds the plan's list afterwards. */
void plan_make(struct plan *plan, const struct belay_file_hints *hints, const struct summary *summaries,
               uint32_t members, uint32_t me, uint32_t *room);

/* Whether the member's bounds touch a stripe of that aggregator. Only then do the two exchange messages. */
bool plan_connects(const struct plan *plan, const struct summary *member, uint32_t turn);

struct window {
    int64_t start, end;
};

struct window plan_window_at(const struct plan *plan, int64_t position);
/* The first position from this one on that belongs to that aggregator. */
int64_t plan_next_position(const struct plan *plan, int64_t position, uint32_t turn);
