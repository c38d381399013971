#include "ckptd/files/survey.h"

#include "ckptd/files/record/places.h"

#include <stdlib.h>

/* The nearest that is still there, or NULL. */
static const struct slot *directory_above(const struct slot *slot)
{
    do
        slot = slot->parent->origin;
    while (slot && !S_ISDIR(slot->disk.state.mode));
    return slot;
}

static bool may_be_stale_elsewhere(const struct history *history)
{
    struct map devices = {0};
    bool is_coherent = true;
    for (size_t i = 0; i < history->slot_count && is_coherent; i++) {
        const struct slot *slot = history->slots[i];
        if (slot->last_start == 0 || slot->is_scratch)
            continue;
        const struct slot *directory = directory_above(slot);
        uint64_t device = directory ? directory->disk.device : 0;
        if (!map_find(&devices, KEY_OF(device)))
            is_coherent = place_is_coherent(directory ? directory->now : "/");
        map_enter(&devices, KEY_OF(device), 0);
    }
    map_clear(&devices);
    return !is_coherent;
}

struct undo_survey *survey_make(const struct plan *plan, size_t *length)
{
    const struct undo_entries *entries = plan->request.source.entries;
    struct undo_survey *survey =
        checked(malloc(sizeof(*survey) + entries->log_count * sizeof(*survey->logs)));
    *survey = (struct undo_survey){entries->base, may_be_stale_elsewhere(&plan->history)};
    struct surveyed_log *next = survey->logs;
    for (const struct read_log *log = entries->logs; log < entries->logs + entries->log_count; log++)
        if (log->has_changes || log->torn_at_ns != 0)
            *next++ = (struct surveyed_log){
                {log->origin.position, log->origin.first_rank}, log->origin.end_rank, log->origin.host};
    *length = (size_t)((char *)next - (char *)survey);
    return survey;
}
