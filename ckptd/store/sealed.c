#include "ckptd/store/sealed.h"

#include "ckptd/job.h"
#include "proto/base/io.h"
#include "proto/base/thread.h"
#include "proto/network/tcp.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define GREETING_SECONDS 3
#define SILENCE_SECONDS 120
#define SEAL_BYTES crypto_secretstream_xchacha20poly1305_ABYTES

struct sealed {
    int fd;
    crypto_secretstream_xchacha20poly1305_state out, in;
    unsigned char sealed[SEALED_RECORD_MAX + SEAL_BYTES];
};

static void (*serve_caller)(struct sealed *connection);
static struct pollfd listeners[NODE_ADDRESSES_MAX];

static void set_patience(int fd, time_t seconds)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = seconds}, sizeof(struct timeval));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = seconds}, sizeof(struct timeval));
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
    } context = {"belay code group", .callee = callee};
    unsigned char keys[2][crypto_secretstream_xchacha20poly1305_KEYBYTES];
    unsigned char headers[2][crypto_secretstream_xchacha20poly1305_HEADERBYTES];
    set_patience(connection->fd, GREETING_SECONDS);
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
        sealed_put(connection, "", 0) && sealed_take(connection, headers[1], 0);
    set_patience(connection->fd, SILENCE_SECONDS);
    return is_proved;
}

void sealed_close(struct sealed *connection)
{
    if (connection)
        close_fd(&connection->fd);
    free(connection);
}

static void *serve(void *connection)
{
    serve_caller(connection);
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

int sealed_listen(void (*serve_one)(struct sealed *connection), struct channel_ports *ports,
                  struct reason *why)
{
    const struct node_card *card = &job.layout->nodes[job.layout->self].card;
    serve_caller = serve_one;
    for (unsigned i = 0; i < NODE_ADDRESSES_MAX; i++) {
        struct node_address address = card->addresses[i];
        int fd = i < card->address_count ? tcp_listen(&address, job.first_port, job.last_port, why) : -1;
        ports->ports[i] = fd < 0 ? 0 : address.port;
        listeners[i] = (struct pollfd){fd, POLLIN, 0};
    }
    int error = sodium_init() < 0 ? -EIO : thread_start_detached(answer_calls, NULL);
    return error < 0 ? fail(why, error, "cannot wait for other nodes' calls: %s", errno_text(error)) : 0;
}

struct sealed *sealed_call(uint32_t callee, const struct channel_ports *ports, struct reason *why)
{
    static unsigned first; /* the one that answered last time */
    const struct node_card *card = &job.layout->nodes[callee].card;
    bool shares_loopback = card->network == job.layout->nodes[job.layout->self].card.network;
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
        set_patience(connection->fd, GREETING_SECONDS);
        if (connect(connection->fd, &address.any, sizeof(address)) == 0 && greet(connection, callee, false)) {
            first = i;
            return connection;
        }
        close_fd(&connection->fd);
    }
    free(connection);
    return NULL;
}
