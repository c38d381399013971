#include "daemon/users.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static struct list users = {&users, &users};

struct user *user_get(uid_t uid)
{
    struct user *user = NULL;
    LIST_FOR_EACH (node, &users)
        user = ((struct user *)node)->uid == uid ? (struct user *)node : user;
    if (!user && (user = calloc(1, sizeof(*user)))) {
        user->uid = uid;
        list_append(&users, &user->link);
    }
    if (user)
        user->clients++;
    return user;
}

void user_put(struct user *user)
{
    if (--user->clients > 0)
        return;
    list_remove(&user->link);
    free(user);
}

int user_check(const struct user *user, enum limit limit, uint64_t amount, struct reason *why)
{
    static const struct {
        const char *key, *unit;
        uint64_t factor;
    } names[] = {
        [LIMIT_JOBS] = {"jobs", "jobs", 1},
        [LIMIT_ENDPOINTS] = {"endpoints", "endpoints (ranks and guests)", 1},
        [LIMIT_CONNECTIONS] = {"connections", "connections", 1},
        [LIMIT_SHARED_MEMORY] = {"shared_memory", "MiB of shared memory", MIB},
    };
    uint64_t most = settings.live.limits[limit], factor = names[limit].factor;
    if (range_fits(user->used[limit], amount, most))
        return 0;
    return fail(why, -EDQUOT,
                "belayd allows a user %lu %s on this node, and user %u has %lu and needs %lu more; "
                "an administrator can raise %s under [limits]",
                most / factor, names[limit].unit, user->uid, user->used[limit] / factor,
                (amount + factor - 1) / factor, names[limit].key);
}

int user_charge(struct user *user, enum limit limit, uint64_t amount, bool is_returning, struct reason *why)
{
    int error = is_returning ? 0 : user_check(user, limit, amount, why);
    user->used[limit] += error == 0 ? amount : 0;
    return error;
}

void user_refund(struct user *user, enum limit limit, uint64_t amount)
{
    user->used[limit] -= amount;
}

bool peer_is_admin(int socket, uid_t uid, gid_t gid)
{
    static gid_t groups[NGROUPS_MAX];
    gid_t wanted = settings.live.admin_group;
    if (uid == 0 || (wanted != NO_GROUP && gid == wanted))
        return true;
    socklen_t length = sizeof(groups);
    if (wanted == NO_GROUP || getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &length) < 0)
        return false;
    for (size_t i = 0; i < length / sizeof(*groups); i++)
        if (groups[i] == wanted)
            return true;
    return false;
}
