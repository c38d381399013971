/* Peers that are added, are removed, or end. */
#pragma once

#include "proto/control/control.h"

/* They are buried at the application's next progress. */
void peers_note_gone(struct rank_range range);
/* Fails everything that waits for a rank whose process has ended. Its last frames have been taken in. */
void peers_bury_gone(void);
