/* The lock on a checkpoint directory. `flock` is local to a node on some cluster file systems and missing on
 * others, so the lock file also names its holder, who shows that it lives by a heartbeat there.
 *
 * The file is a line of LOCK_HEADER_BYTES, and then whatever tools append for the holder.
 */
#pragma once

#include "proto/base/text.h"

#define STORE_LOCK "lock"
#define LOCK_HEADER_BYTES 256

/* Makes the directory if need be, and returns a descriptor that holds the lock. A holder on this host is
 * known to be dead at once, and one on another after some seconds of silence; it waits that long, or a few
 * seconds for one that is dying. `on_waiting` hears of the holder then, once. */
int lock_take(const char *directory, void (*on_waiting)(const char *holder), struct reason *why);

/* Starts a thread that keeps the heartbeat going, for whoever took the lock and for those that work for it.
 * It calls `on_lost` if another has taken the lock meanwhile. `token` is the holder's; or 0 for this
 * process's own. */
void lock_keep(const char *directory, uint64_t token, void (*on_lost)(void));
/* From now on the kernel kills this process, even a stopped one, `ns` after it has last seen that the lock is
 * its own. So whoever takes the lock and then waits that long has no rival left. */
int lock_fence(int64_t ns, struct reason *why);
uint64_t lock_token(void);
/* Looks now. */
bool lock_is_lost(void);
/* Spares the next holder its wait. Nothing of the job may live. */
void lock_release(void);

/* Without waiting: a holder on another host counts until it has been silent for a minute. */
bool lock_is_held(const char *directory);
/* It changes with each heartbeat, and each holder. */
uint64_t lock_pulse(const char *directory);
