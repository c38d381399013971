/* A node's copy of PMI's keys. The first node has all that have been through a barrier. The others may have
 * to ask for a page of them (tools/belay/supervisor/pmi.h). */
#pragma once

#include "proto/launch/channel.h"
#include "proto/launch/pmi_world.h"

#include <stdio.h>

extern struct pmi_world pmi_world;

/* One that a rank here puts. */
void pmi_keys_note_put(const char *key, const char *value);
/* Enters the job's barrier with those. */
void pmi_keys_send_news(void);

/* Whether `pmi_world` can answer for it. If not, its page has been asked for. */
bool pmi_keys_have(const char *key);
/* CHANNEL_KEYS and CHANNEL_PAGES. */
void pmi_keys_on_run(const struct channel_frame *frame);

/* As strings. */
void pmi_keys_write(FILE *stream);
/* Unless it `takes` them, it only reads past them. */
bool pmi_keys_read(FILE *stream, uint32_t count, bool takes);
