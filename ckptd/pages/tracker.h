/* ckptd's side of proto/process/tracking.h, for one attempt at a time. All is for the main thread, unless it
 * says otherwise. */
#pragma once

#include "ckptd/pages/tracked.h"

/* `wake` is for any thread, and has the main one call tracker_poll(). */
void tracker_init(void (*wake)(void));

/* Once the deposit has its generation. Unless it `skips` that, stores memory while the job runs, until little
 * is left or that gains no more. `send` is NULL, or as in struct storing. */
void tracker_begin(struct deposit *deposit, bool skips,
                   int (*send)(struct tracked *process, bool is_last, struct reason *why),
                   void (*on_ready)(int error, const struct reason *why));
void tracker_on_count(uint32_t processes);
void tracker_note_paused(bool is_paused);
void tracker_poll(void);
/* Returns false while a thread still works for the attempt, and must then be called again. */
bool tracker_end(void);
/* Once the sinks have ended too. */
void tracker_tidy(void);

/* How much less memory the process needs for a checkpoint than if all of it were forked. */
uint64_t tracker_savings(pid_t pid);
/* Whether a process has been held up since the last call, because more had changed than its buffer takes;
 * or in a move, because storing ahead gained nothing. */
bool tracker_has_overflowed(void);

/* For struct image_sink, on its thread. */
int tracker_put(const struct image_record *record, FILE *recipe, struct reason *why);
