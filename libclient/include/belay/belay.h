/* libbelay: messages, one-sided access and checkpoints for the ranks of a job that `belay run` started.
 *
 * Functions return 0 or a count, or a negative errno; belay_error() then says more. None exits or prints.
 * Nothing that they hand out changes at a restart: addresses, keys, cookies, requests and heap pointers all
 * last.
 *
 * One thread at a time may call the library, unless an endpoint was opened with BELAY_THREADS. Callbacks run
 * on the application's threads, inside belay_progress() and the waits, and may call the library.
 * Timeouts are in milliseconds, and BELAY_FOREVER has no end. A child made by fork() gets -ECHILD.
 */
#ifndef BELAY_BELAY_H
#define BELAY_BELAY_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define BELAY_FOREVER (-1)

const char *belay_version(void);
/* Why this thread's last failed call failed. -EAGAIN leaves it as it was. */
const char *belay_error(void);

/* Endpoints and peers ---------------------------------------------------------------------------------- */

struct belay_endpoint;

/* An endpoint's name within the job. */
typedef uint64_t belay_addr_t;
#define BELAY_ANY_SOURCE (~(belay_addr_t)0)
#define BELAY_ENDPOINTS_MAX 1024

static inline belay_addr_t belay_addr(uint32_t rank, unsigned index)
{
    return (belay_addr_t)index << 32 | rank;
}

static inline uint32_t belay_addr_rank(belay_addr_t address)
{
    return (uint32_t)address;
}

static inline unsigned belay_addr_index(belay_addr_t address)
{
    return (unsigned)(address >> 32);
}

enum belay_open_flag {
    /* From now on any thread may call at any time. Give it before a second thread does. */
    BELAY_THREADS = 1,
    /* Begin in BELAY_PHASE_STARTING. */
    BELAY_STARTING = 2,
};

#define BELAY_NEXT_INDEX (-1)

/* Opens the endpoint with this index, or the lowest that was never open. The first call attaches the process
 * to its daemon, for the rest of its life. Messages that came early are waiting. An index can be opened once.
 */
int belay_open(int index, unsigned flags, struct belay_endpoint **endpoint);

/* Cancels posted receives, turns away unmatched messages, and waits for sends and transfers under way.
 * After -ETIMEDOUT the endpoint is good only for another belay_close(). */
int belay_close(struct belay_endpoint *endpoint, int timeout);

belay_addr_t belay_self(const struct belay_endpoint *endpoint);
uint32_t belay_job_size(const struct belay_endpoint *endpoint);

/* A business card: an endpoint's name as bytes, for a runtime to pass around in its own way. */
struct belay_card {
    unsigned char bytes[64];
};

void belay_card(const struct belay_endpoint *endpoint, struct belay_card *card);

/* Checks a card and gives its address. Within a job this is optional, since belay_addr() names any rank's
 * endpoint. A process that has joined can be named once it has sent something, or its card is added.
 * -EHOSTUNREACH for another job's card. */
int belay_peer_add(struct belay_endpoint *endpoint, const struct belay_card *card, belay_addr_t *peer);

/* For a process that `belay run` did not start, before its first belay_open(): joins the running job that the
 * card is from. The job must be the same user's, and have a rank on this node. The process gets the next
 * number past the job's ranks, and the job takes no checkpoint until it has ended. -EHOSTUNREACH if there is
 * no such job here. Since BELAY_1.1. */
int belay_join(const struct belay_card *card);

/* Cancels receives that name the peer. Until it is added again, operations that name it give -ENOTCONN.
 * -EBUSY while a send or transfer with it is under way. */
int belay_peer_remove(struct belay_endpoint *endpoint, belay_addr_t peer);

/* Buffers and requests ---------------------------------------------------------------------------------- */

/* Moves exactly `length` bytes of a message, from `offset` on: into `bytes` for a send, out of it for a
 * receive. Calls come in order, cover each byte once, and must not call the library. */
typedef void (*belay_copy_fn)(void *context, uint64_t offset, void *bytes, size_t length);

/* Make one with belay_bytes(), belay_iov() or belay_custom(). */
struct belay_buffer {
    void *base;
    size_t length;
    size_t iov_count;
    belay_copy_fn copy;
};

static inline struct belay_buffer belay_bytes(const void *base, size_t length)
{
    struct belay_buffer buffer = {(void *)base, length, 0, NULL};
    return buffer;
}

/* The array must last as long as the request. */
static inline struct belay_buffer belay_iov(const struct iovec *iov, size_t count)
{
    struct belay_buffer buffer = {(void *)iov, 0, count, NULL};
    for (size_t i = 0; i < count; i++)
        buffer.length += iov[i].iov_len;
    return buffer;
}

static inline struct belay_buffer belay_custom(belay_copy_fn copy, void *context, size_t length)
{
    struct belay_buffer buffer = {context, length, 0, copy};
    return buffer;
}

struct belay_status {
    /* 0; -EMSGSIZE if the message was cut to fit; -ECANCELED; -EHOSTDOWN if the peer's process has ended;
     * -ECONNRESET if the peer closed its endpoint without taking the message. */
    int error;
    uint32_t data; /* the sender's */
    belay_addr_t peer;
    uint64_t tag;
    size_t length;      /* bytes delivered */
    size_t sent_length; /* bytes that the sender gave */
};

/* The caller owns the memory, sets `on_done` (or NULL) and leaves it in place until the request is done.
 * The library does not touch it once `on_done` begins, so that may free or restart it. */
struct belay_request {
    void (*on_done)(struct belay_request *request);
    struct belay_status status; /* a send sets `error` and `peer` alone */
    uint64_t internal[26];
};

/* Calls that start a request return 0 if it is under way, or BELAY_DONE if it has finished already. In the
 * second case, as after an error, `on_done` is not called. */
#define BELAY_DONE 1

int belay_is_done(const struct belay_request *request);

/* Withdraws a receive that has not matched, or a send that has not left. It then finishes with -ECANCELED.
 * -EALREADY if it is too late: the request finishes as it would have. */
int belay_cancel(struct belay_request *request);

/* Tagged messages --------------------------------------------------------------------------------------- */

/* Messages from one endpoint to another are matched in the order in which they were sent. */
struct belay_envelope {
    belay_addr_t peer;
    uint64_t tag;
    uint32_t data;  /* delivered with the message, and not matched */
    uint32_t flags; /* belay_send_flag */
};

enum belay_send_flag {
    BELAY_SYNC = 1,   /* finish only once a receive has matched */
    BELAY_ACTIVE = 2, /* deliver to the handler for the tag; at most BELAY_ACTIVE_MAX bytes */
};

/* Matches a message from `source` whose tag equals `tag` in every bit that is clear in `ignore`. */
struct belay_selector {
    belay_addr_t source;
    uint64_t tag;
    uint64_t ignore;
};

/* Never waits: a send that lacks credit is queued. The buffer is the caller's again when the request is done.
 */
int belay_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
               const struct belay_buffer *buffer, struct belay_request *request);

/* Sends at once, with no request, or not at all: -EAGAIN for lack of credit, -EMSGSIZE above
 * belay_inject_max(). */
int belay_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope, const void *bytes,
                 size_t length);
size_t belay_inject_max(const struct belay_endpoint *endpoint);

int belay_recv(struct belay_endpoint *endpoint, const struct belay_selector *selector,
               const struct belay_buffer *buffer, struct belay_request *request);

/* Persistent requests: set up once, then started whenever they are done. They need no clean-up. */
int belay_send_init(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                    const struct belay_buffer *buffer, struct belay_request *request);
int belay_recv_init(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                    const struct belay_buffer *buffer, struct belay_request *request);
int belay_start(struct belay_request *request);

struct belay_message;

/* Returns 1 and describes the first matching message that progress has brought in, or returns 0. With `claim`
 * the message is also taken out of matching, and must go to belay_recv_claimed(). */
int belay_probe(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                struct belay_status *status, struct belay_message **claim);
int belay_recv_claimed(struct belay_message *message, const struct belay_buffer *buffer,
                       struct belay_request *request);

/* Receive callbacks ------------------------------------------------------------------------------------- */

#define BELAY_HANDLERS 256
#define BELAY_ACTIVE_MAX 8192

/* `bytes` lasts until the handler returns. */
typedef void (*belay_handler_fn)(void *context, const struct belay_status *status, const void *bytes);

/* Sets the handler for BELAY_ACTIVE messages with this tag. Messages for a tag that has none are kept. */
int belay_handler_set(struct belay_endpoint *endpoint, unsigned tag, belay_handler_fn handler, void *context);

/* Send descriptors -------------------------------------------------------------------------------------- */

struct belay_descriptor;

/* Gives `capacity` bytes of shared memory to build a message in. A large message is copied from there
 * straight to its receiver's buffer. */
int belay_descriptor_alloc(struct belay_endpoint *endpoint, size_t capacity,
                           struct belay_descriptor **descriptor, void **bytes);
/* Sends the first `length` bytes. On success the library owns the descriptor, and frees it when it is sent.
 */
int belay_descriptor_send(struct belay_descriptor *descriptor, const struct belay_envelope *envelope,
                          size_t length);
int belay_descriptor_free(struct belay_descriptor *descriptor);

/* Large transfers by cookie ------------------------------------------------------------------------------ */

/* Names an offered buffer. It holds no pointer that its user may follow, and can travel in any message. */
struct belay_cookie {
    uint64_t length;
    uint64_t internal[5];
};

/* Offers a buffer to one peer. The request is done when the peer has fetched it. */
int belay_lmt_offer(struct belay_endpoint *endpoint, belay_addr_t peer, const struct belay_buffer *buffer,
                    struct belay_request *request, struct belay_cookie *cookie);
/* Fetches an offer, once. An empty buffer declines it, and finishes with -EMSGSIZE. */
int belay_lmt_fetch(struct belay_endpoint *endpoint, const struct belay_cookie *cookie,
                    const struct belay_buffer *buffer, struct belay_request *request);

/* The shared heap --------------------------------------------------------------------------------------- */

/* Memory that local peers reach with one memcpy, and other nodes by RDMA, aligned to 64 bytes. A forked child
 * shares it. */
int belay_alloc(struct belay_endpoint *endpoint, size_t length, void **memory);
int belay_free(struct belay_endpoint *endpoint, void *memory);

/* One-sided access -------------------------------------------------------------------------------------- */

typedef uint64_t belay_key_t;

enum belay_access {
    BELAY_READ = 1,
    BELAY_WRITE = 2, /* atomics need both */
};

/* Lets the job's ranks reach this memory by key and offset, even while this process computes. */
int belay_register(struct belay_endpoint *endpoint, void *base, size_t length, unsigned access,
                   belay_key_t *key);
/* The key is never used again. Call it once the origins' counters have come down. */
int belay_deregister(struct belay_endpoint *endpoint, belay_key_t key);

struct belay_target {
    belay_addr_t peer;
    belay_key_t key;
    uint64_t offset;
};

/* Starts as zeros. An operation adds one to `pending`, and takes it off when it has had its effect at both
 * ends. `error` keeps the first failure: -ENOKEY, -ERANGE, -EACCES, -EINVAL (a misaligned atomic) or
 * -EHOSTDOWN. */
struct belay_counter {
    int64_t pending;
    int error;
};

/* Operations by one endpoint on one peer take effect in order, but a get may see a put or an atomic that
 * follows it. */
int belay_put(struct belay_endpoint *endpoint, const struct belay_target *target, const void *bytes,
              size_t length, struct belay_counter *counter);
int belay_get(struct belay_endpoint *endpoint, const struct belay_target *target, void *bytes, size_t length,
              struct belay_counter *counter);

enum belay_atomic_op {
    BELAY_ATOMIC_ADD,
    BELAY_ATOMIC_AND,
    BELAY_ATOMIC_OR,
    BELAY_ATOMIC_XOR,
    BELAY_ATOMIC_SWAP,
    BELAY_ATOMIC_COMPARE_SWAP,
};

struct belay_atomic {
    uint32_t op;    /* belay_atomic_op */
    uint32_t width; /* 4 or 8 bytes */
    uint64_t operand;
    uint64_t compare;
};

/* Atomic against other such calls, and against the target's own C11 atomics. `old` may be NULL. */
int belay_atomic(struct belay_endpoint *endpoint, const struct belay_target *target,
                 const struct belay_atomic *atomic, uint64_t *old, struct belay_counter *counter);

/* Reads `pending` safely: the library may be counting it down from another thread. */
int64_t belay_counter_pending(const struct belay_counter *counter);

/* Progress and waiting ---------------------------------------------------------------------------------- */

/* Calls that act on the whole process, from here on, also take NULL for `endpoint` once one has been opened.
 */

/* Advances every endpoint of the process and runs callbacks. Returns 0 if there was nothing to do, and else a
 * positive number. It may yield the CPU, and never sleeps. */
int belay_progress(struct belay_endpoint *endpoint);

/* These spin, yield and then sleep. They return the request's or the counter's error, or -ETIMEDOUT. */
int belay_wait(struct belay_request *request, int timeout);
int belay_counter_wait(struct belay_endpoint *endpoint, struct belay_counter *counter, int timeout);

/* Makes progress once. Returns 0 while the request is under way, and then BELAY_DONE or its error. Since
 * BELAY_1.1. */
int belay_test(struct belay_request *request);

/* For a runtime's own wait loop: sleeps until belay_progress() may have work, or the time is up. Returns 0.
 */
int belay_sleep(struct belay_endpoint *endpoint, int timeout);

/* A descriptor for poll or epoll, which the library owns. After belay_arm() returns 0, it becomes readable
 * when belay_progress() may have work. -EAGAIN means that there is some now. Arm again before each wait. */
int belay_fd(struct belay_endpoint *endpoint);
int belay_arm(struct belay_endpoint *endpoint);

/* Checkpoints ------------------------------------------------------------------------------------------- */

enum belay_event {
    BELAY_EVENT_CHECKPOINT, /* the process is about to be saved: close what cannot be */
    BELAY_EVENT_CONTINUE,   /* it goes on, whether or not the checkpoint succeeds */
    BELAY_EVENT_RESTART,    /* it has been restored */
};

typedef void (*belay_event_fn)(void *context, enum belay_event event);

#define BELAY_EVENT_HANDLERS_MAX 32

/* One thread runs CHECKPOINT handlers, newest first, stays in the library, and then runs one of the other
 * two, oldest first. So while any handler is set, a checkpoint waits for this process to make progress. A
 * handler must not wait for another rank, which may already be stopped. */
int belay_event_add(struct belay_endpoint *endpoint, belay_event_fn handler, void *context);
int belay_event_remove(struct belay_endpoint *endpoint, belay_event_fn handler, void *context);

enum belay_checkpoint_flag {
    BELAY_STOP = 1, /* end the job once it is saved */
};

/* Checkpoints the whole job, and waits. One rank's call is enough; calls made together share a checkpoint.
 * Returns BELAY_EVENT_CONTINUE once it is committed, or BELAY_EVENT_RESTART in a process restored from it. */
int belay_checkpoint(struct belay_endpoint *endpoint, unsigned flags);

/* A checkpoint waits for the end of STARTING, and is refused in FINISHING. Phases only go forward. */
enum belay_phase {
    BELAY_PHASE_STARTING = 1,
    BELAY_PHASE_RUNNING,
    BELAY_PHASE_FINISHING,
};

int belay_phase_set(struct belay_endpoint *endpoint, enum belay_phase phase);

/* Keeps checkpoints out of a short stretch that holds something unsavable. Holds nest. Do not wait for
 * another rank inside one. Before the first belay_open() they do nothing, and return -ENOTCONN. */
int belay_hold(void);
int belay_release(void);

/* Writes the process's peers, queues, unmatched messages and counters as text. */
int belay_dump(struct belay_endpoint *endpoint, int fd);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
