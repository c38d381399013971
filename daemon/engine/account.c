#include "daemon/engine/account.h"

#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>

#define LOOK_SECONDS 0.05
#define RELEASES_MAX 4096 /* for each user, since each holds a descriptor */

struct release {
    ev_timer look;
    struct account *account;
    uint64_t bytes;
    int memfd, pid;
};

struct account *account_of(uint32_t uid)
{
    static void *accounts; /* a tsearch tree */
    struct account *account = engine_find(&(uint64_t){uid}, &accounts, compare_numbers);
    if (!account) {
        account = engine_allocate(sizeof(*account));
        account->uid = uid;
        engine_index(account, &accounts, compare_numbers);
    }
    return account;
}

int account_charge(struct account *account, uint64_t bytes, bool is_returning, struct reason *why)
{
    if (!is_returning && !range_fits(account->bytes, bytes, engine.limits.shared_memory))
        return fail(why, -EDQUOT, "its queues and heap take user %lu above belayd's shared_memory, %lu MiB",
                    account->uid, engine.limits.shared_memory / MIB);
    account->bytes += bytes;
    return 0;
}

static void look(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct release *release = (struct release *)timer;
    if (release->pid > 0 && (kill(release->pid, 0) == 0 || errno != ESRCH))
        return;
    fallocate(release->memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)1 << 62);
    close_fd(&release->memfd);
    release->account->bytes -= release->bytes;
    release->account->releases--;
    ev_timer_stop(loop, timer);
    free(release);
}

void account_release(struct account *account, uint64_t bytes, int memfd, int pid)
{
    if (memfd >= 0 && pid > 0 && account->releases >= RELEASES_MAX) {
        close_fd(&memfd);
        return;
    }
    account->releases++;
    struct release *release = engine_allocate(sizeof(*release));
    *release = (struct release){.account = account, bytes, memfd, memfd < 0 ? 0 : pid};
    ev_timer_init(&release->look, look, LOOK_SECONDS, LOOK_SECONDS);
    ev_timer_start(engine.loop, &release->look);
    look(engine.loop, &release->look, 0);
}
