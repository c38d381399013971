/* Prefix reductions. In each round a member takes in what the one 2^k places before it holds, so the order
 * depends on its index alone. */
#include "libclient/coll/algorithms.h"

#define SEGMENT (256 * KIB)

/* Over the members from `first` on. `input` may be `output` or `spare`. */
static void scan_segment(struct schedule *schedule, const struct team *all, uint32_t first, char *spare,
                         struct operands operands)
{
    for (uint32_t distance = 1; distance < all->size - first; distance *= 2) {
        if (all->me + distance < all->size)
            schedule_send(schedule, all->ranks[all->me + distance], operands.input, operands.length);
        if (all->me >= first + distance) {
            char *to = operands.input == operands.output ? spare : operands.output;
            schedule_combine(schedule, all->ranks[all->me - distance], true, operands.input, to,
                             operands.length);
            operands.input = to;
        }
    }
    schedule_copy(schedule, operands.input, operands.output, operands.length);
    schedule_wait(schedule);
}

void compile_scan(struct schedule *schedule, const struct team *all, struct operands operands)
{
    size_t segment = schedule_segment(operands.length, SEGMENT, schedule->reducer.size);
    char *spare = schedule_scratch(schedule, segment);
    for (size_t at = 0; at < operands.length; at += segment)
        scan_segment(schedule, all, 0, spare,
                     (struct operands){operands.input + at, operands.output + at,
                                       min_u64(segment, operands.length - at)});
}

/* A shift by one place, and then a scan. */
void compile_exscan(struct schedule *schedule, const struct team *all, struct operands operands)
{
    size_t segment = schedule_segment(operands.length, SEGMENT, schedule->reducer.size);
    char *spare = schedule_scratch(schedule, segment);
    for (size_t at = 0; at < operands.length; at += segment) {
        size_t part = min_u64(segment, operands.length - at);
        if (all->me + 1 < all->size)
            schedule_send(schedule, all->ranks[all->me + 1], operands.input + at, part);
        if (all->me > 0)
            schedule_receive(schedule, all->ranks[all->me - 1], spare, part);
        schedule_wait(schedule);
        if (all->me > 0)
            scan_segment(schedule, all, 1, spare, (struct operands){spare, operands.output + at, part});
    }
}
