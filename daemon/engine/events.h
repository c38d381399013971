/* The way from the engine's thread to the control thread's loop. */
#pragma once

#include "daemon/engine/state.h"

enum event_kind {
    EVENT_NOTE,
    EVENT_RANK_FLUSHED,
    EVENT_RANK_SETTLED,
    EVENT_RANK_MISBEHAVED,
    EVENT_FAILED,
    EVENT_FOR_RANK,
};

/* For the control thread. */
void events_start(void);
/* Queues an event for the control thread, with a copy of the bytes. `subject` is a node or a rank. */
void engine_report(enum event_kind kind, void *job_context, uint32_t subject, const void *bytes,
                   size_t length);
/* Takes the message's descriptors. */
void engine_tell_rank(void *job_context, uint32_t rank, const struct control_message *message);
void engine_forget_events(const void *job_context);
