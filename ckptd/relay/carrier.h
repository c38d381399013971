/* What carries a branch: a socket, and the process at its other end. Only carrier_reap() blocks, so one host
 * that hangs holds up no other. */
#pragma once

#include "ckptd/relay/router.h"

#include <ev.h>

/* `lock` is the descriptor that ckptds are to keep, or -1. */
void carriers_init(struct ev_loop *loop, int lock);

/* Takes the strings of CHANNEL_CALL. A failure closes the branch, from the loop. */
void carrier_call(struct branch *branch, const char *strings, size_t length);
/* `pid` is a child's, or 0. */
void carrier_adopt(struct branch *branch, int socket, pid_t pid);

/* Any thread may. */
void carrier_send(struct branch *branch, const struct channel_frame *frame);
/* Whether to read from it. */
void carrier_listen(struct branch *branch, bool listens);

/* Closes the socket. The process is killed if it is not gone in that time. router_on_closed() follows, from
 * the loop. */
void carrier_hang_up(struct branch *branch, int64_t patience);
/* The same, but it waits until the process is gone, and nothing follows. */
void carrier_reap(struct branch *branch, int64_t deadline);

/* Starts a ckptd, or a launcher with the channel as its stdin and stdout. `lock` may be -1. */
int carrier_spawn(pid_t *pid, const char *program, char *const *words, bool is_launched, int channel,
                  int lock);
/* Kills it at the deadline. Returns its wait status. */
int carrier_reap_child(pid_t *pid, int64_t deadline);
