#include "ckptd/store/sealed.h"

#include "ckptd/job.h"
#include "proto/base/io.h"
#include "proto/base/thread.h"
#include "proto/network/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define GREETING_MS 3000
#define SILENCE_MS 120000
#define SEAL_BYTES crypto_secretstream_xchacha20poly1305_ABYTES

struct sealed {
    int fd;
    crypto_secretstream_xchacha20poly1305_state out, in;
    unsigned char sealed[SEALED_RECORD_MAX + SEAL_BYTES];
    uint32_t service;
    bool has_failed;
    uint32_t written, filled, taken;
    unsigned char outgoing[SEALED_RECORD_MAX], incoming[SEALED_RECORD_MAX];
};

static void (*_Atomic services[SERVICE_COUNT])(struct sealed *connection);
static struct pollfd listeners[NODE_ADDRESSES_MAX];

void sealed_set_patience(struct sealed *connection, uint32_t milliseconds)
{
    struct timeval time = {milliseconds / 1000, milliseconds % 1000 * 1000L};
    setsockopt(connection->fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof(time));
    setsockopt(connection->fd, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof(time));
}

bool sealed_put(struct sealed *connection, const void *bytes, size_t length)
{
    crypto_secretstream_xchacha20poly1305_push(&connection->out, connection->sealed, NULL, bytes, length,
                                               NULL, 0, 0);
    return send_fully(connection->fd, connection->sealed, length + SEAL_BYTES) == 0;
}

bool sealed_take(struct sealed *connection, void *bytes, size_t length)
{
    return read_fully(connection->fd, connection->sealed, length + SEAL_BYTES) ==
               (ssize_t)(length + SEAL_BYTES) &&
           crypto_secretstream_xchacha20poly1305_pull(&connection->in, bytes, NULL, NULL, connection->sealed,
                                                      length + SEAL_BYTES, NULL, 0) == 0;
}

bool sealed_flush(struct sealed *connection)
{
    uint32_t length = connection->written;
    connection->written = 0;
    connection->has_failed =
        connection->has_failed || (length > 0 && !(sealed_put(connection, &length, sizeof(length)) &&
                                                   sealed_put(connection, connection->outgoing, length)));
    return !connection->has_failed;
}

bool sealed_write(struct sealed *connection, const void *bytes, size_t length)
{
    for (size_t done = 0, step; done < length; done += step) {
        step = min_u64(length - done, SEALED_RECORD_MAX - connection->written);
        memcpy(connection->outgoing + connection->written, (const char *)bytes + done, step);
        if ((connection->written += (uint32_t)step) == SEALED_RECORD_MAX)
            sealed_flush(connection);
    }
    return !connection->has_failed;
}

const void *sealed_borrow(struct sealed *connection, size_t *length)
{
    if (connection->taken == connection->filled && !connection->has_failed) {
        connection->taken = 0;
        connection->has_failed = !sealed_take(connection, &connection->filled, sizeof(connection->filled)) ||
                                 connection->filled > SEALED_RECORD_MAX ||
                                 !sealed_take(connection, connection->incoming, connection->filled);
    }
    if (connection->has_failed)
        return NULL;
    *length = min_u64(*length, connection->filled - connection->taken);
    connection->taken += (uint32_t)*length;
    return connection->incoming + connection->taken - *length;
}

bool sealed_read(struct sealed *connection, void *bytes, size_t length)
{
    for (size_t done = 0, step; (step = length - done) > 0; done += step) {
        const void *part = sealed_borrow(connection, &step);
        if (!part)
            return false;
        memcpy((char *)bytes + done, part, step);
    }
    return true;
}

static bool swap(int fd, const void *own, void *theirs, size_t length)
{
    return send_fully(fd, own, length) == 0 && read_fully(fd, theirs, length) == (ssize_t)length;
}

static bool greet(struct sealed *connection, uint32_t callee, bool is_callee)
{
    /* It names the callee, so that no stream is good anywhere else. */
    struct {
        char purpose[28];
        uint32_t callee;
        unsigned char nonces[2][32]; /* these and the keys are the caller's, and then the callee's */
    } context = {"belay ckptd", .callee = callee};
    unsigned char keys[2][crypto_secretstream_xchacha20poly1305_KEYBYTES];
    unsigned char headers[2][crypto_secretstream_xchacha20poly1305_HEADERBYTES];
    sealed_set_patience(connection, GREETING_MS);
    uint32_t wanted = 0;
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    randombytes_buf(context.nonces[is_callee], sizeof(context.nonces[0]));
    if (!swap(connection->fd, context.nonces[is_callee], context.nonces[!is_callee],
              sizeof(context.nonces[0])))
        return false;
    crypto_generichash((unsigned char *)keys, sizeof(keys), (const unsigned char *)&context, sizeof(context),
                       job.layout->key, NODE_KEY_BYTES);
    crypto_secretstream_xchacha20poly1305_init_push(&connection->out, headers[0], keys[is_callee]);
    bool is_proved =
        swap(connection->fd, headers[0], headers[1], sizeof(headers[0])) &&
        crypto_secretstream_xchacha20poly1305_init_pull(&connection->in, headers[1], keys[!is_callee]) == 0 &&
        sealed_put(connection, &connection->service, sizeof(wanted)) &&
        sealed_take(connection, &wanted, sizeof(wanted));
    connection->service = wanted;
    sealed_set_patience(connection, SILENCE_MS);
    return is_proved && (!is_callee || (wanted < SERVICE_COUNT && services[wanted]));
}

void sealed_break(struct sealed *connection)
{
    if (connection)
        shutdown(connection->fd, SHUT_RDWR);
}

void sealed_close(struct sealed *connection)
{
    if (connection)
        close_fd(&connection->fd);
    free(connection);
}

static void *serve(void *connection)
{
    services[((struct sealed *)connection)->service](connection);
    sealed_close(connection);
    return NULL;
}

static void *answer_calls(void *unused)
{
    for (;;) {
        poll(listeners, NODE_ADDRESSES_MAX, -1);
        for (const struct pollfd *listener = listeners; listener < listeners + NODE_ADDRESSES_MAX;
             listener++) {
            if (!listener->revents)
                continue;
            struct sealed *connection = must_allocate(1, sizeof(*connection));
            connection->fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
            if (connection->fd < 0 || !greet(connection, job.layout->self, true) ||
                thread_start_detached(serve, connection) < 0)
                sealed_close(connection);
        }
    }
    return unused;
}

int sealed_listen(enum sealed_service service, void (*serve_one)(struct sealed *connection),
                  struct reason *why)
{
    static bool is_listening;
    const struct node_card *card = &job.layout->nodes[job.layout->self].card;
    services[service] = serve_one;
    if (is_listening)
        return 0;
    is_listening = true;
    for (unsigned i = 0; i < NODE_ADDRESSES_MAX; i++) {
        struct node_address address = card->addresses[i];
        int fd = i < card->address_count ? tcp_listen(&address, job.first_port, job.last_port, why) : -1;
        job.own_ports.ports[i] = fd < 0 ? 0 : address.port;
        listeners[i] = (struct pollfd){fd, POLLIN, 0};
    }
    int error = sodium_init() < 0 ? -EIO : thread_start_detached(answer_calls, NULL);
    return error < 0 ? fail(why, error, "cannot wait for other nodes' calls: %s", errno_text(error)) : 0;
}

struct sealed *sealed_call(const struct layout *layout, uint32_t callee, const struct channel_ports *ports,
                           enum sealed_service service, struct reason *why)
{
    static _Atomic unsigned last_answered;
    unsigned first = last_answered;
    const struct node_card *card = &layout->nodes[callee].card;
    bool shares_loopback = card->network == job.network;
    if (sodium_init() < 0) {
        fail(why, 0, "libsodium does not start");
        return NULL;
    }
    struct sealed *connection = must_allocate(1, sizeof(*connection));
    fail(why, 0, "its daemon's `ports` leave none free for that");
    for (unsigned turn = 0; turn < card->address_count; turn++) {
        unsigned i = (first + turn) % card->address_count;
        if (ports->ports[i] != 0)
            fail(why, 0, "it cannot be reached over TCP");
        if (ports->ports[i] == 0 || (ip_is_loopback(&card->addresses[i].ip) && !shares_loopback))
            continue;
        union socket_address address = socket_address_of(&card->addresses[i].ip, ports->ports[i]);
        connection->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        connection->service = service;
        sealed_set_patience(connection, GREETING_MS);
        if (connect(connection->fd, &address.any, sizeof(address)) == 0 && greet(connection, callee, false)) {
            last_answered = i;
            return connection;
        }
        close_fd(&connection->fd);
    }
    free(connection);
    return NULL;
}
