#include "daemon/engine/handshake.h"

#include "daemon/engine/addresses.h"
#include "daemon/engine/failover.h"
#include "daemon/engine/lanes.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define GREETING_SECONDS 1.0 /* an address that leads nowhere must not hold up the next for long */
#define STEP_SECONDS 10.0
#define CROSSING_SECONDS 0.1
#define STRANGERS_MAX 4096

struct handshake {
    struct list stranger; /* empty once it has a link or a lane */
    struct link *link;
    struct lane *lane;
    struct driver_card card; /* of a caller's end */
    enum wire_step awaited;
    uint8_t version; /* once it is agreed */
    int socket;
    ev_timer patience;
    char address[64]; /* that we called */
    unsigned char own_nonce[32], peer_nonce[32];
    size_t got;
    struct wire_handshake message;
};

static struct list strangers = {&strangers, &strangers};
static size_t stranger_count;
/* Their sockets go on to others. libev would leave them in its epoll set, and then have to rebuild that. */
static ev_io poller;

static void leave_strangers(struct handshake *handshake)
{
    stranger_count -= !list_is_empty(&handshake->stranger);
    list_detach(&handshake->stranger);
}

/* Returns its socket. */
static int end(struct handshake *handshake)
{
    int fd = handshake->socket;
    epoll_ctl(poller.fd, EPOLL_CTL_DEL, fd, NULL);
    ev_timer_stop(engine.loop, &handshake->patience);
    leave_strangers(handshake);
    if (handshake->link)
        handshake->link->handshake = NULL;
    if (handshake->lane)
        handshake->lane->handshake = NULL;
    free(handshake);
    return fd;
}

void handshake_abandon(struct handshake *handshake)
{
    if (handshake)
        close_fd(&(int){end(handshake)});
}

static void give_up(struct handshake *handshake, const char *cause)
{
    struct reason why;
    fail(&why, 0, "%s%s%s", handshake->address, handshake->address[0] ? ": " : "", cause);
    if (handshake->link)
        link_go_down(handshake->link, why.text);
    else if (handshake->lane)
        lane_on_call_failed(handshake->lane, handshake->awaited != WIRE_GREETING);
    else
        handshake_abandon(handshake);
}

/* Whose fabric and peer it has. NULL for a stranger. */
static const struct link *link_of(const struct handshake *handshake)
{
    return handshake->lane ? handshake->lane->route->link : handshake->link;
}

static void sign(const struct wire_handshake *message, const unsigned char *nonce,
                 const struct fabric *fabric, unsigned char proof[crypto_auth_BYTES])
{
    struct wire_handshake covered = *message;
    memcpy(covered.proof, nonce, sizeof(covered.proof));
    crypto_auth(proof, (const unsigned char *)&covered, sizeof(covered), fabric->key);
}

static bool is_proved(const struct handshake *handshake, const struct fabric *fabric)
{
    unsigned char proof[crypto_auth_BYTES];
    sign(&handshake->message, handshake->own_nonce, fabric, proof);
    return crypto_verify_32(proof, handshake->message.proof) == 0 && handshake->message.to == engine.card.id;
}

/* A socket always has room for these few bytes, and one that has failed shows it at the next read. */
static void say(struct handshake *handshake, enum wire_step step, const void *card, size_t length)
{
    struct wire_handshake message = {.magic = WIRE_MAGIC,
                                     .oldest = handshake->version ? handshake->version : WIRE_OLDEST,
                                     .newest = handshake->version ? handshake->version : WIRE_NEWEST,
                                     .step = (uint8_t)step};
    const struct link *link = link_of(handshake);
    memcpy(message.nonce, handshake->own_nonce, sizeof(message.nonce));
    if (card)
        memcpy(message.card, card, length);
    if (link) {
        message.driver = (uint8_t)(step == WIRE_WELCOME ? link->rail->kind : link->fabric->driver);
        message.from = engine.card.id;
        message.to = link->peer.card.id;
        message.key = link->fabric->fingerprint;
        sign(&message, handshake->peer_nonce, link->fabric, message.proof);
    }
    send(handshake->socket, &message, sizeof(message), MSG_NOSIGNAL);
    handshake->awaited = step == WIRE_LANE ? WIRE_WELCOME : step + 1;
    handshake->patience.repeat = STEP_SECONDS;
    ev_timer_again(engine.loop, &handshake->patience);
}

/* Returns false if it has failed, and the handshake is over. */
static bool has_opened(struct link *link, int error, const struct reason *why)
{
    if (error < 0)
        link_go_down(link, why->text);
    return error == 0;
}

static void finish(struct handshake *handshake, bool sends_first)
{
    struct link *link = handshake->link;
    struct driver_card card;
    struct reason why;
    memcpy(card.bytes, handshake->message.card, sizeof(card.bytes));
    link->version = handshake->version;
    /* The peer sends as soon as it has our card, so that leaves last. */
    int socket = fcntl(handshake->socket, F_DUPFD_CLOEXEC, 0);
    int error = socket < 0 ? fail_errno(&why, "cannot keep its socket")
                           : link->rail->driver->ops->connect_link(link->connection, &card, socket, &why);
    if (!sends_first)
        say(handshake, WIRE_CARD, &handshake->card, sizeof(handshake->card));
    handshake_abandon(handshake);
    link->failures += error < 0;
    if (has_opened(link, error, &why))
        link_connected(link, sends_first);
}

/* The peer drops its own call when it takes ours, but the proof of that call may still be on its way. */
static bool has_just_called(const struct link *link)
{
    return link->handshake
               ? link->handshake->awaited == WIRE_WELCOME
               : link->state != LINK_DOWN && ev_now(engine.loop) - link->connected_at < CROSSING_SECONDS;
}

static void on_greeting(struct handshake *handshake)
{
    struct wire_proposal proposal;
    struct reason why;
    if (handshake->lane) {
        struct wire_lane terms = lane_on_wire(handshake->lane);
        say(handshake, WIRE_LANE, &terms, sizeof(terms));
    } else if (handshake->link->slot > 0 && handshake->version < NODE_WIRE_WITH_RAILS) {
        give_up(handshake, "its belayd has been replaced by one too old for several rails");
    } else if (has_opened(handshake->link,
                          failover_open_as_caller(handshake->link, &proposal, &handshake->card, &why),
                          &why)) {
        say(handshake, WIRE_PROOF, &proposal, sizeof(proposal));
    }
}

static void on_proof(struct handshake *handshake, struct fabric *fabric)
{
    const struct wire_handshake *message = &handshake->message;
    struct wire_proposal proposal;
    memcpy(&proposal, message->card, sizeof(proposal));
    struct link *link =
        proposal.slot < FABRIC_SLOTS_MAX ? jobs_link_to(fabric, message->from, proposal.slot) : NULL;
    if (!link || (engine.card.id < message->from && has_just_called(link))) {
        give_up(handshake, "");
        return;
    }
    if (link->state != LINK_DOWN || link->handshake)
        link_go_down(link, link->state != LINK_UP ? link->trouble.text : "the peer made a new connection");
    leave_strangers(handshake);
    handshake->link = link;
    link->handshake = handshake;
    struct reason why;
    if (has_opened(link, failover_open_as_listener(link, &proposal, &handshake->card, &why), &why))
        say(handshake, WIRE_WELCOME, &handshake->card, sizeof(handshake->card));
}

static void on_call_for_lane(struct handshake *handshake, struct fabric *fabric)
{
    struct wire_lane terms;
    memcpy(&terms, handshake->message.card, sizeof(terms));
    struct lane *lane = handshake->lane = lane_accept(fabric, handshake->message.from, &terms);
    if (lane) {
        say(handshake, WIRE_WELCOME, NULL, 0);
        lane_on_socket(lane, end(handshake));
    } else {
        give_up(handshake, "");
    }
}

static void on_first_word(struct handshake *handshake)
{
    const struct wire_handshake *message = &handshake->message;
    struct fabric *fabric = fabric_find(message->driver, message->key);
    if (!fabric || !is_proved(handshake, fabric))
        give_up(handshake, "");
    else
        (message->step == WIRE_LANE ? on_call_for_lane : on_proof)(handshake, fabric);
}

static void on_welcome(struct handshake *handshake)
{
    struct link *link = handshake->link;
    struct lane *lane = handshake->lane;
    struct reason why;
    if (lane)
        lane_on_socket(lane, end(handshake));
    else if (handshake->message.driver == link->rail->kind ||
             has_opened(link, failover_reopen_on_tcp(link, &handshake->card, &why), &why))
        finish(handshake, false);
}

static void on_message(struct handshake *handshake)
{
    const struct wire_handshake *message = &handshake->message;
    const struct link *link = link_of(handshake);
    struct reason why;
    if (handshake->awaited <= WIRE_PROOF)
        memcpy(handshake->peer_nonce, message->nonce, sizeof(message->nonce));
    handshake->version = (uint8_t)min_u64(message->newest, WIRE_NEWEST);
    if (message->magic != WIRE_MAGIC) {
        give_up(handshake, "what answers is not belayd");
    } else if (handshake->version < max_u64(message->oldest, WIRE_OLDEST)) {
        fail(&why, 0, "it speaks wire protocols %u to %u, and belayd " RELEASE_VERSION " here %d to %d",
             message->oldest, message->newest, WIRE_OLDEST, WIRE_NEWEST);
        give_up(handshake, why.text);
    } else if ((message->step == WIRE_LANE ? WIRE_PROOF : message->step) != handshake->awaited) {
        give_up(handshake, "it broke the handshake");
    } else if (message->step == WIRE_GREETING) {
        on_greeting(handshake);
    } else if (!link) {
        on_first_word(handshake);
    } else if (!is_proved(handshake, link->fabric) || message->from != link->peer.card.id) {
        give_up(handshake, "it did not prove the key");
    } else if (message->step == WIRE_WELCOME) {
        on_welcome(handshake);
    } else {
        finish(handshake, true);
    }
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop;
    (void)events;
    struct epoll_event ready; /* only one, since each may end another */
    if (epoll_wait(watcher->fd, &ready, 1, 0) != 1)
        return;
    struct handshake *handshake = ready.data.ptr;
    ssize_t got = recv(handshake->socket, (char *)&handshake->message + handshake->got,
                       sizeof(handshake->message) - handshake->got, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        give_up(handshake, got == 0 ? "it refused the call" : errno_text(errno));
    } else if (got > 0 && (handshake->got += (size_t)got) == sizeof(handshake->message)) {
        handshake->got = 0;
        on_message(handshake);
    }
}

static void on_patience_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)events;
    give_up(CONTAINER_OF(timer, struct handshake, patience), "no answer");
}

static struct handshake *begin(int fd)
{
    struct handshake *handshake = engine_allocate(sizeof(*handshake));
    handshake->awaited = WIRE_GREETING;
    list_init(&handshake->stranger);
    randombytes_buf(handshake->own_nonce, sizeof(handshake->own_nonce));
    handshake->socket = fd;
    /* If this fails, the peer seems not to answer. */
    epoll_ctl(poller.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {handshake}});
    ev_timer_init(&handshake->patience, on_patience_over, 0, GREETING_SECONDS);
    ev_timer_again(engine.loop, &handshake->patience);
    return handshake;
}

int handshakes_start(void)
{
    int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return -errno;
    ev_io_init(&poller, on_readable, fd, EV_READ);
    ev_io_start(engine.loop, &poller);
    return 0;
}

void handshake_call(struct link *link, const struct node_card *card, unsigned try)
{
    char address[sizeof(link->handshake->address)];
    struct reason why;
    int fd = addresses_call(card, link->slot, try, address, &why);
    if (fd < 0) {
        link_go_down(link, why.text);
        return;
    }
    link->handshake = begin(fd);
    link->handshake->link = link;
    memcpy(link->handshake->address, address, sizeof(address));
}

void handshake_call_for_lane(struct lane *lane, const struct node_card *card, unsigned try)
{
    char address[sizeof(lane->handshake->address)];
    int fd = addresses_call(card, lane->route->link->slot, try, address, &(struct reason){""});
    if (fd < 0) {
        lane_on_call_failed(lane, false);
        return;
    }
    lane->handshake = begin(fd);
    lane->handshake->lane = lane;
}

void handshake_on_caller(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop;
    (void)events;
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    /* Callers that prove nothing make way for the next. */
    if (stranger_count == STRANGERS_MAX || (fd < 0 && errno == EMFILE && stranger_count > 0))
        give_up((struct handshake *)strangers.next, "");
    if (fd < 0)
        return;
    struct handshake *handshake = begin(fd);
    list_append(&strangers, &handshake->stranger);
    stranger_count++;
    say(handshake, WIRE_GREETING, NULL, 0);
}
