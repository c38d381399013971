/* This process's side of proto/process/tree.h. One thread uses it, while the others are parked. */
#pragma once

#include "libclient/image/draft.h"
#include "proto/process/tree.h"

/* On a descriptor from `lowest_fd` up. The calls below connect by themselves. */
int sharing_connect(int lowest_fd);
void sharing_disconnect(void);
/* In a restored process, whose descriptor is gone. */
void sharing_forget(void);
bool sharing_owns_fd(int fd);

int sharing_tell(struct tree_message *message);
int sharing_listen(struct tree_message *message);

/* Replaces the claim with its answer. Returns whether it is the first, or an error with the draft's reason.
 */
int sharing_claim(struct draft *draft, struct tree_message *claim);
/* The same for a part of a file or of shared memory, and whether its contents are this process's to save. */
int sharing_claim_memory(struct draft *draft, const struct stat *status, uint64_t offset, uint64_t length,
                         bool writes, uint64_t *id);

/* Closes the offer's descriptors, and gives those of the first offer in their place, from `lowest_fd` up.
 * Returns whether this was the first, or -1 with errno. */
int sharing_offer(struct tree_message *offer, int lowest_fd);
/* The same for `count` descriptors. With an id of 0 they are this process's alone, and are only moved up. */
int sharing_offer_fds(uint64_t id, int *fds, unsigned count, int lowest_fd);

/* Moves a descriptor to `lowest_fd` or above. Passes a failure through, with errno. */
int move_fd_up(int fd, int lowest_fd);

/* While it is restored: the process that it was is only stopped, and goes on if the move fails. So until the
 * descriptors settle, nothing that both can reach may be changed. */
extern bool is_moving;
