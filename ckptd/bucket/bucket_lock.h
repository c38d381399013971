/* The lock on a prefix in a bucket: an object that names its holder, and that only conditional writes change.
 * The holder rewrites it as a heartbeat, and one that has stood unchanged for some seconds may be taken. */
#pragma once

#include "proto/base/text.h"

/* For the holder of the directory's own lock. The callbacks are those of lock_take() and lock_keep(). */
int bucket_lock_take(const char *directory, void (*on_waiting)(const char *holder), void (*on_lost)(void),
                     struct reason *why);
/* Beats now, so the lock is ours for some seconds more if this succeeds. */
int bucket_lock_renew(struct reason *why);
void bucket_lock_release(void);
