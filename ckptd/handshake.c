#include "ckptd/handshake.h"

#include "ckptd/call_back.h"
#include "ckptd/container.h"
#include "ckptd/daemon_link.h"
#include "ckptd/files/base/file_state.h"
#include "ckptd/heir.h"
#include "ckptd/job.h"
#include "ckptd/lease.h"
#include "ckptd/ranks/binding.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/relay/relay.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"
#include "proto/base/proc.h"

#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Variables that describe the host or the login where `belay run` is. */
static const char *const never_passed[] = {"HOSTNAME",      "DISPLAY",         "SSH_*",
                                           "XDG_SESSION_*", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS",
                                           "KRB5CCNAME"};
/* And those that a host or its launcher may know better. */
static const char *const passed_unless_set[] = {"BELAY_*", "TMPDIR", "SLURM*"};

static const char *arrival; /* in a container */

void handshake_take_channel(int argc, char **argv)
{
    bool is_launched = argc > 1;
    if (argc == 6 && strcmp(argv[1], "--call-back") == 0)
        call_back(argv + 2);
    arrival = argc == 3 && strcmp(argv[1], "--contained") == 0 ? argv[2] : NULL;
    close_fds_from(CHANNEL_LOCK_FD + 1);
    dup2(is_launched ? STDOUT_FILENO : CHANNEL_FD, CHANNEL_OUT_FD);
    if (is_launched) {
        dup2(STDIN_FILENO, CHANNEL_FD);
        int null = open("/dev/null", O_RDONLY); /* it stands in for the lock, if that has not come along */
        dup2(null, STDIN_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        if (null != CHANNEL_LOCK_FD)
            close(null);
    }
    for (int fd = CHANNEL_FD; fd <= CHANNEL_OUT_FD; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (!arrival && write_fully(CHANNEL_OUT_FD, CHANNEL_BANNER, strlen(CHANNEL_BANNER)) < 0) {
        fputs("belay-ckptd is started by `belay run`, and not by hand\n", stderr);
        exit(2);
    }
}

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
    while (count > 0 && fnmatch(patterns[count - 1], name, 0) != 0)
        count--;
    return count > 0;
}

static int adopt_environment(char *strings, const char *end, struct reason *why)
{
    if (strings == end)
        return 0;
    if (chdir(strings) < 0)
        return fail_errno(why, "cannot work in %s, as `belay run` does", strings);
    for (char *entry = strings + strlen(strings) + 1, *next; entry < end; entry = next) {
        next = entry + strlen(entry) + 1;
        char *value = entry;
        const char *name = strsep(&value, "=");
        if (value && !matches_any(name, never_passed, ARRAY_LENGTH(never_passed)))
            setenv(name, value, !matches_any(name, passed_unless_set, ARRAY_LENGTH(passed_unless_set)));
    }
    return 0;
}

static struct channel_frame order;

void handshake_on_run(struct channel_frame *frame)
{
    order = *frame;
    frame->body = NULL;
}

int handshake_wait(void)
{
    if (!job.is_closed && !ranks_are_ending())
        ev_run(EV_DEFAULT, EVRUN_ONCE);
    return job.is_closed || ranks_are_ending() ? -ECANCELED : 0;
}

/* The caller frees the body. */
static int await(size_t length, struct channel_frame *frame)
{
    int error = 0;
    while (error == 0 && !order.body)
        error = handshake_wait();
    *frame = order;
    order.body = NULL;
    return error < 0 || frame->length < length ? -ECANCELED : 0;
}

static int take_setup(const struct channel_frame *frame, struct channel_setup *setup, struct reason *why)
{
    size_t length = 0;
    char *shared = frame->value == CHANNEL_VERSION ? job_unpack_shared(&length) : NULL;
    int error = length < sizeof(*setup)
                    ? fail(why, -EPROTO, "belay speaks launch protocol %d, and belay-ckptd %d", frame->value,
                           CHANNEL_VERSION)
                    : adopt_environment(shared + sizeof(*setup), shared + length, why);
    if (error == 0 && shared)
        memcpy(setup, shared, sizeof(*setup));
    free(shared);
    return error;
}

static int start_relay(const struct channel_frame *frame, struct reason *why)
{
    int error = frame->length == sizeof(struct channel_relay)
                    ? relay_fork((const void *)frame->body, why)
                    : fail(why, -EBADMSG, "the order to relay is malformed");
    ev_loop_fork(EV_DEFAULT);
    job_listen(NULL);
    return error;
}

static int learn_setup(struct channel_setup *setup, struct reason *why)
{
    if (arrival)
        return container_arrive(arrival, setup, why);
    struct channel_frame frame = {0};
    int error = 0;
    while (error == 0 && frame.type != CHANNEL_SETUP) {
        free(frame.body);
        if ((error = await(sizeof(setup->sent_at), &frame)) == 0 &&
            (error = take_setup(&frame, setup, why)) == 0 && frame.type == CHANNEL_RELAY)
            error = start_relay(&frame, why);
    }
    if (error == 0)
        memcpy(&setup->sent_at, frame.body, sizeof(setup->sent_at));
    if (error == 0 && frame.length > sizeof(setup->sent_at))
        error = heir_start(frame.body + sizeof(setup->sent_at), frame.length - sizeof(setup->sent_at), why);
    free(frame.body);
    if (error == 0 && store_bucket_of(setup->directory))
        error = store_make_directories(setup->directory, why);
    return error == 0 && setup->container[0] != '\0' ? container_enter(setup, why) : error;
}

static int say_hello(struct reason *why)
{
    static struct channel_setup setup;
    struct {
        struct channel_hello hello;
        struct reason no_verbs;
    } answer = {.hello = {.host = host_identity(), .boot = boot_identity()}};
    int error = learn_setup(&setup, why);
    if (error == 0 && setup.lease_ms > 0)
        error = lease_start(setup.lease_ms, setup.sent_at, why);
    if (error == 0)
        error = binding_describe_node(&answer.hello, why);
    if (error == 0 && setup.wants_card) {
        error = daemon_link_describe_node(&answer.hello.card, why);
        answer.no_verbs = *why;
    }
    if (error == 0)
        tell_run(CHANNEL_HELLO, 0, &answer, sizeof(answer.hello) + strlen(answer.no_verbs.text));
    return error;
}

int handshake_learn_job(struct reason *why)
{
    struct channel_frame frame = {0};
    struct channel_place place;
    int error = say_hello(why);
    if (error == 0 && (error = await(sizeof(place), &frame)) == 0)
        memcpy(&place, frame.body, sizeof(place));
    free(frame.body);
    if (error != 0)
        return error;
    size_t length;
    static char *shared; /* the job's layout and strings stay in it for good */
    struct channel_start *start = (void *)(shared = job_unpack_shared(&length));
    if (length < sizeof(*start) + sizeof(struct layout) || sizeof(*start) + start->layout_bytes >= length)
        return fail(why, -EBADMSG, "the job's description is malformed");
    size_t at = sizeof(*start) + start->layout_bytes;
    struct layout *layout = (struct layout *)(start + 1);
    layout->self = place.node;
    job.layout = layout;
    if ((error = layout_validate(layout, start->layout_bytes, start->job.size, why)) < 0)
        return error;
    job.description = start->job;
    job.first_rank = job.layout->nodes[job.layout->self].first_rank;
    job.end_rank = job.first_rank + job.layout->nodes[job.layout->self].rank_count;
    job.stdin_is_file = start->stdin_is_file;
    job.site = &start->site;
    job.ties = &start->restored.ties;
    job.base.job.id = start->job.id;
    job.base.job.size = start->job.size;
    job.base.files.start = start->restored.undo_start;
    job.base.files.epoch = start->restored.undo_epoch;
    job.base.start = start->restored.start;
    copy_text(job.base.copies_root, PATH_MAX, start->restored.copies_root);
    job.files_flags = start->files_flags;
    job.directory = job.site->files.directory;
    job.gathers = start->gathers;
    job.arrives = start->arrives;
    job.first_start = start->first_start;
    job.start = start->start;
    job.buffer_bytes = start->buffer_bytes;
    job.log_bytes = start->log_bytes;
    job.local_root = shared + at;
    job.tag = start->tag;
    if (!programs_read(&job.programs, shared + at + strlen(job.local_root) + 1, shared + length))
        return fail(why, -EBADMSG, "the job's programs are malformed");
    binding_plan(start, &place);
    job_keep_lock(start->lock_token);
    return 0;
}

int handshake_gather(int flags)
{
    struct channel_frame frame;
    tell_run(CHANNEL_GATHERED, flags, NULL, 0);
    int error = await(0, &frame);
    free(frame.body);
    return error < 0 ? error : frame.value;
}

int handshake_report(enum channel_type step)
{
    tell_run(step, 0, &job.own_ports, sizeof(job.own_ports));
    return handshake_take_order();
}

bool handshake_has_order(void)
{
    return order.body;
}

int handshake_take_order(void)
{
    struct channel_frame frame;
    int error = await(0, &frame);
    if (error == 0 && frame.type == CHANNEL_GO)
        memcpy(job.group_ports, frame.body, min_u64(frame.length, sizeof(job.group_ports)));
    if (error == 0 && frame.type == CHANNEL_PUT_BACK) {
        job.put_back_before = (uint32_t *)frame.body;
        job.put_back_before_count = frame.length / sizeof(uint32_t);
        frame.body = NULL;
    }
    free(frame.body);
    return error < 0 ? error : (int)frame.type;
}
