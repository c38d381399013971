#include "ckptd/streams/stdin.h"

#include "ckptd/job.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PIPE_BYTES_MAX MIB /* the most that the rank can make of its pipe without privileges */

struct saved_input {
    uint32_t length;
    uint32_t ended;
};

static int read_end = -1; /* ours too, to see what is unread */
static int write_end = -1;
static ev_io writer;
static bool ended;
static bool is_rewinding;
static uint64_t received, received_at_cut, received_at_commit;
/* Before `pending_start` lies at least what is unread in the pipe. */
static size_t pending_start, pending_end;
static char pending[2 * PIPE_BYTES_MAX];

static size_t unread_bytes(void)
{
    int count = 0;
    ioctl(read_end, FIONREAD, &count);
    return (size_t)count;
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    ssize_t written = write(write_end, pending + pending_start, pending_end - pending_start);
    pending_start += written > 0 ? (size_t)written : 0;
    if (pending_start < pending_end)
        return;
    size_t kept = min_u64(min_u64(unread_bytes(), pending_start), PIPE_BYTES_MAX);
    memmove(pending, pending + pending_start - kept, kept);
    pending_start = pending_end = kept;
    ev_io_stop(loop, watcher);
    if (ended)
        close_fd(&write_end);
    else
        tell_run(CHANNEL_INPUT_WANTED, 0, NULL, 0);
}

int stdin_open(struct reason *why)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0 || (read_end = fcntl(ends[0], F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno(why, "cannot open a pipe for stdin");
    write_end = ends[1];
    fcntl(write_end, F_SETFL, O_NONBLOCK);
    ev_io_init(&writer, on_writable, write_end, EV_WRITE);
    return ends[0];
}

void stdin_start(void)
{
    if (write_end >= 0)
        ev_io_start(EV_DEFAULT, &writer);
}

void stdin_add(const char *bytes, size_t length)
{
    if (write_end < 0 || is_rewinding || !range_fits(pending_end, length, sizeof(pending)))
        return;
    memcpy(pending + pending_end, bytes, length);
    pending_end += length;
    received += length;
    ended = length == 0;
    ev_io_start(EV_DEFAULT, &writer);
}

int stdin_open_file(void)
{
    static off_t start = -1;
    start = start < 0 ? lseek(STDIN_FILENO, 0, SEEK_CUR) : lseek(STDIN_FILENO, start, SEEK_SET);
    return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
}

void stdin_note_cut(void)
{
    received_at_cut = received;
    if (job.first_rank == 0)
        tell_run(CHANNEL_INPUT_KEPT, 0, &received, sizeof(received));
}

void stdin_note_commit(void)
{
    received_at_commit = received_at_cut;
}

void stdin_rewind(void)
{
    ev_io_stop(EV_DEFAULT, &writer);
    close_fd(&read_end);
    close_fd(&write_end);
    pending_start = pending_end = 0;
    received = received_at_commit;
    ended = false;
    is_rewinding = true;
    tell_run(CHANNEL_INPUT_REWIND, 0, NULL, 0);
}

void stdin_on_rewound(void)
{
    is_rewinding = false;
}

int stdin_save(FILE *state)
{
    size_t unread = unread_bytes();
    if (unread > pending_start)
        return -EFBIG;
    struct saved_input saved = {(uint32_t)(unread + pending_end - pending_start), ended || job.stdin_is_file};
    fwrite(&saved, sizeof(saved), 1, state);
    fwrite(pending + pending_start - unread, 1, saved.length, state);
    return 0;
}

int stdin_load(FILE *state)
{
    struct saved_input saved;
    if (fread(&saved, sizeof(saved), 1, state) != 1 || saved.length > sizeof(pending) ||
        fread(pending, 1, saved.length, state) != saved.length)
        return -EBADMSG;
    pending_end = saved.length;
    ended = saved.ended;
    return 0;
}
