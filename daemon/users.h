/* What each user holds of the daemon, so that none can use it up for the others. */
#pragma once

#include "daemon/settings.h"
#include "proto/base/list.h"

struct user {
    struct list link;
    uid_t uid;
    size_t clients;
    uint64_t used[LIMIT_COUNT];
    size_t arenas;
    size_t unsent_bytes, unsent_fds; /* that wait for its clients to read */
};

/* Finds or makes it, for one more client. NULL for lack of memory. */
struct user *user_get(uid_t uid);
void user_put(struct user *user);

/* -EDQUOT, naming the limit, if the user cannot have that much more. */
int user_check(const struct user *user, enum limit limit, uint64_t amount, struct reason *why);
/* The same, and takes it. A job that is coming back from the last daemon is let in above limits that have
 * been lowered. */
int user_charge(struct user *user, enum limit limit, uint64_t amount, bool is_returning, struct reason *why);
void user_refund(struct user *user, enum limit limit, uint64_t amount);

/* Root, and the administrators' group. */
bool peer_is_admin(int socket, uid_t uid, gid_t gid);
