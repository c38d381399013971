/* libbelay-trace.so: the tracer behind `belay run --trace`, and the example of an interposer. It uses nothing
 * but the public headers.
 *
 * Each event is a line of Chrome's trace format, and one write. So there is no lock for a stopped thread to
 * hold, and a rank that is killed loses nothing.
 */
#include <belay/interpose.h>

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SPANS (1 << 16) /* requests under way; more than that go untraced */
#define SPAN_PROBES 16

static struct belay_interposer next;
static int part = -1;
static uint32_t process; /* the rank plus 1, since viewers keep 0 for the kernel */
static _Atomic unsigned long events;

static struct span {
    _Atomic(const struct belay_request *) request;
    const char *name;
    long began;
    bool is_receive;
    uint64_t tag, bytes; /* unless it is a receive, whose status has them */
} spans[SPANS];

/* The wall clock, so that nodes line up. */
static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* `format` gives the event's other fields. */
__attribute__((format(printf, 4, 5))) static void emit(char phase, const char *name, long time,
                                                       const char *format, ...)
{
    char line[512];
    int length =
        snprintf(line, sizeof(line),
                 "{\"ph\":\"%c\",\"name\":\"%s\",\"cat\":\"belay\",\"pid\":%u,\"tid\":%u,\"ts\":%ld.%03ld,",
                 phase, name, process, process, time / 1000, time % 1000);
    va_list arguments;
    va_start(arguments, format);
    length += vsnprintf(line + length, sizeof(line) - (size_t)length, format, arguments);
    va_end(arguments);
    length += snprintf(line + length, sizeof(line) - (size_t)length, "}\n");
    events += write(part, line, (size_t)length) == length;
}

#define MESSAGE "\"args\":{\"peer\":%d,\"tag\":\"%#lx\",\"bytes\":%lu"
#define SPAN_ID "\"id2\":{\"local\":\"%p\"}"

/* Takes the slot that holds `from`, and leaves `to` in it. */
static struct span *swap_span(const struct belay_request *request, const struct belay_request *from,
                              const struct belay_request *to)
{
    size_t first = (uintptr_t)request * 0x9e3779b97f4a7c15 >> 40;
    for (size_t probe = 0; probe < SPAN_PROBES; probe++) {
        struct span *span = &spans[(first + probe) % SPANS];
        const struct belay_request *expected = from;
        if (atomic_compare_exchange_strong(&span->request, &expected, to))
            return span;
    }
    return NULL;
}

static void begin(const struct belay_request *request, const char *name, bool is_receive, uint64_t tag,
                  uint64_t bytes)
{
    struct span *span = swap_span(request, NULL, request);
    if (span)
        *span = (struct span){request, name, now(), is_receive, tag, bytes};
}

static void on_done(const struct belay_request *request)
{
    struct span *span = swap_span(request, request, request);
    if (!span)
        return;
    const struct belay_status *status = &request->status;
    emit('b', span->name, span->began, SPAN_ID "," MESSAGE ",\"error\":%d}", (const void *)request,
         (int)belay_addr_rank(status->peer), span->is_receive ? status->tag : span->tag,
         span->is_receive ? status->length : span->bytes, status->error);
    emit('e', span->name, now(), SPAN_ID, (const void *)request);
    span->request = NULL;
}

/* A request that could not start is never done. */
static int started(const struct belay_request *request, int result)
{
    if (result < 0)
        on_done(request);
    return result;
}

static int on_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                   const struct belay_buffer *buffer, struct belay_request *request)
{
    begin(request, "send", false, envelope->tag, buffer->length);
    return started(request, next.send(endpoint, envelope, buffer, request));
}

static int on_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                     const void *bytes, size_t length)
{
    long began = now();
    int result = next.inject(endpoint, envelope, bytes, length);
    if (result == 0)
        emit('i', "send", began, MESSAGE "}", (int)belay_addr_rank(envelope->peer), envelope->tag, length);
    return result;
}

static int on_recv(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                   const struct belay_buffer *buffer, struct belay_request *request)
{
    begin(request, "receive", true, 0, 0);
    return started(request, next.recv(endpoint, selector, buffer, request));
}

static int on_recv_claimed(struct belay_message *message, const struct belay_buffer *buffer,
                           struct belay_request *request)
{
    begin(request, "receive", true, 0, 0);
    return started(request, next.recv_claimed(message, buffer, request));
}

static int on_probe(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                    struct belay_status *status, struct belay_message **claim)
{
    int found = next.probe(endpoint, selector, status, claim);
    if (found > 0)
        emit('i', "probe", now(), MESSAGE "}", (int)belay_addr_rank(status->peer), status->tag,
             status->length);
    return found;
}

static int on_start(struct belay_request *request)
{
    begin(request, "persistent", true, 0, 0);
    return started(request, next.start(request));
}

static void on_collective(const char *name, uint64_t group, const struct belay_request *request)
{
    begin(request, name, false, group, 0);
}

static void on_group_add(uint64_t id, const uint32_t *ranks, uint32_t count)
{
    emit('i', "group", now(), "\"args\":{\"id\":\"%#lx\",\"first\":%u,\"size\":%u}", id, ranks[0], count);
}

static void on_enable(uint32_t rank)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%u", getenv("BELAY_TRACE"), rank);
    process = rank + 1;
    if (part >= 0)
        emit('i', "restart", now(), "\"s\":\"p\"");
    else
        part = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
}

static void on_dump(int fd)
{
    char line[64];
    int length = snprintf(line, sizeof(line), "  trace: %lu events\n", atomic_load(&events));
    (void)!write(fd, line, (size_t)length);
}

__attribute__((constructor)) static void start(void)
{
    static const struct belay_interposer own = {
        .send = on_send,
        .inject = on_inject,
        .recv = on_recv,
        .recv_claimed = on_recv_claimed,
        .probe = on_probe,
        .start = on_start,
        .enable = on_enable,
        .dump = on_dump,
        .group_add = on_group_add,
        .collective = on_collective,
        .done = on_done,
    };
    if (getenv("BELAY_TRACE") && belay_interpose(&own, &next, sizeof(own)) < 0)
        fprintf(stderr, "belay: cannot trace: %s\n", belay_error());
}
