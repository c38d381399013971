/* What the engine may have paid for on a user's behalf.
 *
 * A page of a memfd is charged to the cgroup of whoever touches it first. An honest rank has touched all that
 * it shows, and any other could have the daemon pay. So every byte that the engine may touch counts against
 * the user's `shared_memory`, until the engine has freed its page.
 */
#pragma once

#include "daemon/engine/state.h"

struct account {
    uint64_t uid, bytes;
    unsigned releases;
    uint64_t lanes;
};

struct account *account_of(uint32_t uid);
/* -EDQUOT above the limit, unless it `is_returning`. */
int account_charge(struct account *account, uint64_t bytes, bool is_returning, struct reason *why);
/* Takes the memfd, which the engine no longer maps. Once that process has ended, or at once for a pid of 0,
 * it frees the pages and refunds the bytes. With no memfd, it only refunds them. A user who keeps thousands
 * waiting gets no refund for more. */
void account_release(struct account *account, uint64_t bytes, int memfd, int pid);
