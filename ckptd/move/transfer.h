/* What the old node of a move sends to the new one, in sealed streams. Each begins with a uint32_t.
 *
 * TRANSFER_CONTROL is followed by:
 *
 *     -- for each rank: its tree_header and tree_members -->      the new node makes the restorers
 *     -- transfer_summary -->                                     once every other stream has ended
 *     <-- for each of its files: a byte, set if it is wanted --   where the two share no directory
 *     -- those files -->
 *     <-- a byte, once it has all --
 *
 * Any other number is that of a process, counted over those trees without their zombies. Records for its
 * restorer follow (proto/image/image.h), up to END.
 */
#pragma once

#include "ckptd/daemon_link.h"
#include "ckptd/store/code.h"

#define TRANSFER_CONTROL UINT32_MAX
#define TRANSFER_MEMBERS_MAX 65536

struct transfer_summary {
    struct node_files files; /* of a generation that is never committed. Its recipes have no memory. */
    struct carried_ledger ledger;
};
