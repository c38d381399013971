#include "ckptd/daemon_link.h"

#include "ckptd/job.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/control/daemon_start.h"
#include "proto/control/hello.h"
#include "proto/control/ledger.h"
#include "proto/shm/segment.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The directory's lock does not wait for other hosts, so the job's last start may still be dying there. */
#define PREDECESSOR_PATIENCE (5 * SECOND)

#define RETRY_FIRST_SECONDS 0.002
#define RETRY_LONGEST_SECONDS 0.02

/* What a daemon is shown of a job. */
static struct registration {
    int layout, ledger;
} current = {-1, -1}, next = {-1, -1};
static int standby = -1;
static int card_connection = -1; /* keeps a private daemon there until the job is registered */

static int ask(struct control_message *message, struct reason *why)
{
    int error = daemon_address(job.daemon_address, why);
    return error < 0 ? error : daemon_ask_or_start(job.daemon_address, job.root, message, &job.greeting, why);
}

int daemon_link_describe_node(struct node_card *card, struct reason *why)
{
    struct control_message message;
    control_init(&message, CONTROL_NODE);
    if ((card_connection = ask(&message, why)) < 0)
        return card_connection;
    *card = message.card;
    job.network = card->network;
    if (job.daemon >= 0)
        close_fd(&card_connection);
    return fail(why, 0, "%s", message.text);
}

static struct control_message *describe_job(const struct registration *shown, bool is_standby,
                                            struct control_message *message)
{
    control_init(message, CONTROL_JOB_HOST);
    message->job = job.description;
    copy_text(message->text, sizeof(message->text), job.directory);
    message->job.flags |= is_standby ? JOB_STANDBY | JOB_RESTORED : 0;
    control_add_fd(message, shown->layout);
    control_add_fd(message, shown->ledger);
    return message;
}

/* Returns whether there are any. */
static bool enter_spawned(void)
{
    struct ledger_head head = {0};
    for (uint32_t i = 0; i < JOB_GUESTS_MAX; i++) {
        if (job.ties->spawned_in[i] == 0)
            continue;
        struct ledger_member member = {.node = layout_node_of(job.layout, job.ties->spawned_in[i] - 1U),
                                       .is_spawned = true};
        (void)!pwrite(current.ledger, &member, sizeof(member),
                      (off_t)ledger_offset(job.description.size + i));
        head.guest_count = i + 1;
    }
    (void)!pwrite(current.ledger, &head, sizeof(head), 0);
    return head.guest_count > 0;
}

static int make_registration(struct registration *made, const struct layout *layout, struct reason *why)
{
    size_t length = layout_bytes(layout->node_count);
    if ((made->layout = sealed_memfd_create("belay-layout", length)) < 0 ||
        write_fully(made->layout, layout, length) < 0 ||
        (made->ledger = sealed_memfd_create("belay-ledger", ledger_bytes(job.description.size))) < 0)
        return fail_errno(why, "cannot pass the job's layout on");
    sealed_memfd_back(made->ledger, 0, ledger_bytes(job.description.size));
    return 0;
}

int daemon_link_open(struct reason *why)
{
    int result = make_registration(&current, job.layout, why);
    if (result < 0)
        return result;
    bool has_spawned = enter_spawned();
    int64_t deadline = clock_now() + (job.layout->nodes[0].name[0] == '\0' ? 0 : PREDECESSOR_PATIENCE);
    struct control_message message;
    while ((result = ask(describe_job(&current, job.arrives, &message), why)) == -EALREADY &&
           clock_now() < deadline)
        clock_nap(20 * MILLISECOND);
    close_fd(&card_connection);
    job.daemon = result < 0 ? -1 : result;
    job.first_port = message.ports.first;
    job.last_port = message.ports.last;
    if (result >= 0 && has_spawned && job.greeting.protocol < PROTOCOL_WITH_SPAWN)
        return fail(why, -EPROTO, "the job has spawned processes, and this belayd is too old to know them");
    if (result >= 0 && job.arrives && job.greeting.protocol < PROTOCOL_WITH_MOVES)
        return fail(why, -EPROTO, "its belayd is too old for a move");
    return result < 0 ? result : 0;
}

/* Standbys */

int daemon_link_open_standby(const struct layout *layout, struct reason *why)
{
    struct control_message message;
    if (job.daemon < 0 || job.greeting.protocol < PROTOCOL_WITH_MOVES)
        return fail(why, -EPROTO, job.daemon < 0 ? "its belayd is away" : "its belayd is too old for a move");
    int error = make_registration(&next, layout, why);
    if (error == 0 && (error = standby = daemon_connect(job.daemon_address, why)) >= 0)
        error = hello_exchange(standby, NULL, why);
    return error < 0 ? error : control_call(standby, describe_job(&next, true, &message), why);
}

void daemon_link_close_standby(void)
{
    close_fd(&standby);
    close_fd(&next.layout);
    close_fd(&next.ledger);
}

void daemon_link_read_ledger(struct carried_ledger *carried)
{
    struct ledger_head head = {0};
    *carried = (struct carried_ledger){0};
    (void)!pread(current.ledger, &head, sizeof(head), 0);
    (void)!pread(current.ledger, carried->guests, sizeof(carried->guests),
                 (off_t)ledger_offset(job.description.size));
    carried->head = (struct ledger_head){.attempt = head.attempt,
                                         .generation = head.generation,
                                         .guest_count = head.guest_count,
                                         .history = head.history};
    for (struct ledger_member *guest = carried->guests; guest < carried->guests + JOB_GUESTS_MAX; guest++)
        *guest = guest->is_spawned && guest->phase != RANK_GONE
                     ? (struct ledger_member){.node = guest->node, .is_spawned = true}
                     : (struct ledger_member){0};
}

static int call(int daemon, enum control_type type, struct reason *why)
{
    struct control_message message;
    control_init(&message, type);
    return control_call(daemon, &message, why);
}

int daemon_link_take_up(const struct carried_ledger *carried, struct reason *why)
{
    int ledger = standby < 0 ? current.ledger : next.ledger;
    if (pwrite(ledger, &carried->head, sizeof(carried->head), 0) < 0 ||
        pwrite(ledger, carried->guests, sizeof(carried->guests), (off_t)ledger_offset(job.description.size)) <
            0)
        return fail_errno(why, "cannot write the job's ledger");
    return call(standby < 0 ? job.daemon : standby, CONTROL_TAKE_UP, why);
}

int daemon_link_take_over(struct reason *why)
{
    int error = call(standby < 0 ? job.daemon : standby, CONTROL_TAKE_OVER, why);
    if (error < 0 || standby < 0)
        return error;
    struct registration old = current;
    int old_daemon = job.daemon;
    current = next, next = old;
    job.daemon = standby, standby = old_daemon;
    job.description.flags |= JOB_RESTORED;
    daemon_link_close_standby();
    return 0;
}

/* The next daemon */

static struct {
    ev_timer retry;
    ev_io hello; /* is active while its answer is awaited */
    double waited;
    struct reason why;
    void (*on_renewed)(void);
    void (*on_failed)(const char *text);
} renewal;

static void hang_up(void)
{
    if (ev_is_active(&renewal.hello)) {
        ev_io_stop(EV_DEFAULT, &renewal.hello);
        close(renewal.hello.fd);
    }
}

static void give_up(const char *what)
{
    hang_up();
    ev_timer_stop(EV_DEFAULT, &renewal.retry);
    fail(&renewal.why, 0, "the job has lost its daemon, and %s: %s", what, renewal.why.text);
    renewal.on_failed(renewal.why.text);
}

static void on_hello_answered(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct control_message message;
    int error = hello_receive(watcher->fd, &job.greeting, &renewal.why);
    if (error == 0)
        error = control_call(watcher->fd, describe_job(&current, false, &message), &renewal.why);
    if (error == -ECONNRESET || error == -EDQUOT) {
        hang_up();
    } else if (error < 0) {
        give_up("the next one refuses it");
    } else {
        ev_io_stop(loop, watcher);
        ev_timer_stop(loop, &renewal.retry);
        job.daemon = watcher->fd;
        renewal.on_renewed();
    }
}

/* Time is counted in tries, so that a job that was frozen meanwhile does not give up at once. */
static void try_again(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    if ((renewal.waited += timer->repeat) * 1000 >= job.layout->timeout_ms) {
        struct reason what;
        fail(&what, 0, "none has come back within %g s", job.layout->timeout_ms / 1e3);
        give_up(what.text);
        return;
    }
    timer->repeat += timer->repeat < RETRY_LONGEST_SECONDS ? RETRY_FIRST_SECONDS / 2 : 0;
    ev_timer_again(loop, timer);
    if (ev_is_active(&renewal.hello))
        return;
    int fd = daemon_connect(job.daemon_address, &renewal.why);
    if (fd == -ECONNREFUSED && job.greeting.is_private &&
        daemon_start_private(job.daemon_address, job.root, &renewal.why) == 0)
        fd = daemon_connect(job.daemon_address, &renewal.why);
    if (fd < 0)
        return;
    fail(&renewal.why, 0, "nothing answers at %s", job.daemon_address);
    hello_send(fd, 0, &renewal.why); /* or no answer comes, and that is the reason */
    ev_io_init(&renewal.hello, on_hello_answered, fd, EV_READ);
    ev_io_start(loop, &renewal.hello);
}

void daemon_link_renew(void (*on_renewed)(void), void (*on_failed)(const char *text))
{
    close_fd(&job.daemon);
    renewal.waited = 0;
    renewal.on_renewed = on_renewed;
    renewal.on_failed = on_failed;
    ev_timer_init(&renewal.retry, try_again, 0, RETRY_FIRST_SECONDS);
    ev_timer_start(EV_DEFAULT, &renewal.retry);
}

void daemon_link_close(struct counters *counters)
{
    struct control_message message;
    struct reason why;
    control_init(&message, CONTROL_JOB_CLOSE);
    tell_daemon(&message);
    while (job.daemon >= 0 && control_receive_within(job.daemon, &message, CONTROL_PATIENCE_MS, &why) == 0) {
        control_close_fds(&message);
        if (message.type == CONTROL_REPLY) {
            *counters = message.process.counters;
            close_fd(&job.daemon);
            return;
        }
    }
    if (job.greeting.is_private)
        daemon_remove_dead_socket(job.daemon_address);
}
