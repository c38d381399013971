#include "ckptd/job.h"

#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"

#include <ev.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

struct job job = {.daemon = -1};
static pthread_mutex_t telling = PTHREAD_MUTEX_INITIALIZER;

static void (*pass_on)(struct channel_frame *frame);
static struct channel_frame shared;

const char *job_restore_failure(struct reason *room)
{
    fail(room, 0, job.arrives ? "cannot take the ranks over" : "cannot restart from checkpoint %u",
         job.description.generation);
    return room->text;
}

void job_expand(const char *pattern, uint32_t rank, int stream, char *text, size_t capacity)
{
    static char host[NODE_NAME_MAX];
    if (host[0] == '\0')
        copy_text(host, sizeof(host), job.layout->nodes[job.layout->self].name);
    if (host[0] == '\0')
        gethostname(host, sizeof(host) - 1);
    pattern_expand(pattern, rank, job.description.size, host, stream, text, capacity);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct channel_frame frame = {0};
    job.run_is_gone = channel_receive(CHANNEL_FD, &frame) < 0;
    if (job.run_is_gone)
        ev_io_stop(loop, watcher);
    if (frame.type == CHANNEL_SHARED) {
        free(shared.body);
        shared = frame;
    } else if (frame.type == CHANNEL_PARTS) {
        manifest_free(&job.base);
        job.base.job.generation = (uint32_t)frame.value;
        job.base.parts = (struct manifest_part *)frame.body;
        job.base.part_count = frame.length / sizeof(*job.base.parts);
    } else {
        pass_on(job.run_is_gone ? NULL : &frame);
        free(frame.body);
    }
}

char *job_unpack_shared(size_t *length)
{
    unsigned long long room = ZSTD_getFrameContentSize(shared.body, shared.length);
    char *bytes = room <= CHANNEL_BODY_MAX ? must_allocate(room + 1, 1) : NULL;
    *length = bytes && ZSTD_decompress(bytes, room, shared.body, shared.length) == room ? room : 0;
    return bytes;
}

void job_listen(void (*on_frame)(struct channel_frame *frame))
{
    static ev_io reader;
    pass_on = on_frame ? on_frame : pass_on;
    ev_io_stop(EV_DEFAULT, &reader);
    ev_io_init(&reader, on_readable, CHANNEL_FD, EV_READ);
    ev_io_start(EV_DEFAULT, &reader);
}

void tell_run(enum channel_type type, int value, const void *body, size_t length)
{
    pthread_mutex_lock(&telling);
    channel_send(CHANNEL_OUT_FD, type, value, body, length);
    pthread_mutex_unlock(&telling);
}

void tell_run_of_life(void)
{
    if (pthread_mutex_trylock(&telling) != 0)
        return;
    if (poll(&(struct pollfd){.fd = CHANNEL_OUT_FD, .events = POLLOUT}, 1, 0) == 1)
        channel_send(CHANNEL_OUT_FD, CHANNEL_ALIVE, 0, NULL, 0);
    pthread_mutex_unlock(&telling);
}

void tell_daemon(const struct control_message *message)
{
    struct reason why;
    if (job.daemon >= 0 && control_tell(job.daemon, message, &why) < 0) {
        notify(why.text);
        exit(1); /* the daemon would wait for ever */
    }
}

/* The ranks die with us. */
static void on_lock_lost(void)
{
    _exit(EXIT_NOT_STARTED);
}

void job_keep_lock(uint64_t token)
{
    if (token != 0 && job.layout->self == 0 && !store_bucket_of(job.directory))
        lock_keep(job.directory, token, on_lock_lost);
}

void notify(const char *text)
{
    tell_run(CHANNEL_NOTICE, SCOPE_NODE, text, strlen(text));
}

void notify_of_job(const char *format, ...)
{
    char text[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (job.layout->self == 0)
        tell_run(CHANNEL_NOTICE, SCOPE_JOB, text, strlen(text));
}

static void *or_exit(void *memory)
{
    if (!memory) {
        notify("belay-ckptd is out of memory");
        exit(EXIT_NOT_STARTED);
    }
    return memory;
}

void *must_allocate(size_t count, size_t size)
{
    return or_exit(calloc(count, size));
}

FILE *must_open_memory(char **bytes, size_t *length)
{
    return or_exit(open_memstream(bytes, length));
}
