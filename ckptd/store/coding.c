#include "ckptd/store/coding.h"

#include "ckptd/job.h"
#include "ckptd/store/sealed.h"
#include "proto/base/futex.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTNEXTLINE(misc-redundant-expression): the two are equal, and need not be */
_Static_assert(CODE_BLOCK_BYTES <= SEALED_RECORD_MAX && MIRROR_BLOCK_BYTES % CODE_BLOCK_BYTES == 0, "");

struct request {
    uint32_t attempt, segment;
};

struct answer {
    int32_t error; /* -EAGAIN for not yet */
    struct node_files load;
};

static const char *kept_in;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct node_files offered;
static uint32_t offered_attempt, ended_attempt;
static _Atomic uint32_t news;

static struct code_group own_group(void)
{
    return code_group_of(job.layout->self, job.layout->node_count);
}

static void serve(struct sealed *connection)
{
    struct request request;
    struct answer answer = {.error = -EAGAIN};
    bool goes_on = sealed_take(connection, &request, sizeof(request));
    while (goes_on && answer.error == -EAGAIN) {
        uint32_t seen = news;
        pthread_mutex_lock(&lock);
        answer = (struct answer){request.attempt <= ended_attempt     ? -ECANCELED
                                 : request.attempt == offered_attempt ? 0
                                                                      : -EAGAIN,
                                 offered};
        pthread_mutex_unlock(&lock);
        goes_on = sealed_put(connection, &answer, sizeof(answer));
        if (answer.error == -EAGAIN)
            futex_wait(&news, seen, SECOND);
    }
    unsigned char *block = must_allocate(1, CODE_BLOCK_BYTES);
    uint32_t data = own_group().data;
    for (uint64_t at = 0; goes_on && answer.error == 0 && at < code_segment_bytes(&answer.load, data);
         at += CODE_BLOCK_BYTES) {
        goes_on = code_read(kept_in, &answer.load, data, request.segment, at, block) == 0 &&
                  sealed_put(connection, block, CODE_BLOCK_BYTES);
        job.bytes_stored += CODE_BLOCK_BYTES;
    }
    free(block);
}

int coding_listen(const char *directory, struct reason *why)
{
    kept_in = directory;
    return sealed_listen(SERVICE_PARITY, serve, why);
}

void coding_end(uint32_t attempt)
{
    pthread_mutex_lock(&lock);
    ended_attempt = attempt;
    pthread_mutex_unlock(&lock);
    futex_store_and_wake(&news, news + 1);
}

/* A parity file, as a stream. */
struct encoder {
    struct code_header header;
    struct sealed *owners[CODE_DATA_MAX];
    uint64_t made; /* of the parity */
    const unsigned char *next;
    size_t left;
    unsigned char blocks[CODE_DATA_MAX + 1][CODE_BLOCK_BYTES];
};

static int make_block(struct encoder *encoder)
{
    uint32_t data = encoder->header.group.data;
    unsigned char *blocks[CODE_DATA_MAX];
    for (uint32_t i = 0; i < data; i++) {
        blocks[i] = encoder->blocks[i];
        if (encoder->made >= code_segment_bytes(&encoder->header.loads[i], data))
            memset(blocks[i], 0, CODE_BLOCK_BYTES);
        else if (!sealed_take(encoder->owners[i], blocks[i], CODE_BLOCK_BYTES))
            return -ECONNRESET;
    }
    code_encode(&encoder->header, blocks, encoder->blocks[data]);
    encoder->made += encoder->left = CODE_BLOCK_BYTES;
    encoder->next = encoder->blocks[data];
    return 0;
}

static int read_encoded(void *source, void *bytes, size_t length)
{
    struct encoder *encoder = source;
    for (size_t done = 0, step; done < length; done += step, encoder->next += step, encoder->left -= step) {
        if (encoder->left == 0 && make_block(encoder) < 0)
            return -ECONNRESET;
        memcpy((char *)bytes + done, encoder->next, step = min_u64(length - done, encoder->left));
    }
    return 0;
}

static int ask_owner(struct encoder *encoder, uint32_t attempt, uint32_t segment, struct reason *why)
{
    const struct code_group *group = &encoder->header.group;
    uint32_t member = (encoder->header.stripe + group->parity + segment) % group->size;
    struct sealed *owner = encoder->owners[segment] =
        sealed_call(job.layout, group->first + member, &job.group_ports[member], SERVICE_PARITY, why);
    struct answer answer = {.error = -EAGAIN};
    if (owner)
        fail(why, 0, "the connection was lost");
    bool goes_on = owner && sealed_put(owner, &(struct request){attempt, segment}, sizeof(struct request));
    /* It answers for its own slowness. */
    for (; goes_on && answer.error == -EAGAIN; job.bytes_stored++)
        goes_on = sealed_take(owner, &answer, sizeof(answer));
    encoder->header.loads[segment] = answer.load;
    return goes_on && answer.error == 0
               ? 0
               : fail(why, goes_on ? answer.error : -ECONNRESET, "node %s does not give its files: %s",
                      job.layout->nodes[group->first + member].name, goes_on ? "it has given up" : why->text);
}

static int make_parity(uint32_t attempt, uint32_t generation, uint32_t row, struct reason *why)
{
    struct code_group group = own_group();
    struct encoder *encoder = must_allocate(1, sizeof(*encoder));
    struct code_header *header = &encoder->header;
    *header =
        (struct code_header){CODE_MAGIC, CODE_VERSION, group,
                             (job.layout->self - group.first + group.size - row) % group.size, .row = row};
    encoder->next = (const unsigned char *)header;
    encoder->left = sizeof(*header);
    int error = 0;
    for (uint32_t segment = 0; segment < group.data && error == 0; segment++)
        error = ask_owner(encoder, attempt, segment, why);
    struct manifest_part file = {.bytes = error < 0 ? 0 : sizeof(*header) + code_parity_bytes(header)};
    code_name(file.name, group, header->stripe, row);
    if (error == 0)
        error = mirror_take(&(struct mirror){kept_in, generation, 0, &job.bytes_stored}, &file, read_encoded,
                            encoder, why);
    for (uint32_t segment = 0; segment < group.data; segment++)
        sealed_close(encoder->owners[segment]);
    free(encoder);
    return error;
}

int coding_run(uint32_t attempt, const struct node_files *load, struct reason *why)
{
    pthread_mutex_lock(&lock);
    offered = *load;
    offered_attempt = attempt;
    pthread_mutex_unlock(&lock);
    futex_store_and_wake(&news, news + 1);
    int error = 0;
    for (uint32_t row = 0; row < own_group().parity && error == 0; row++)
        error = make_parity(attempt, load->generation, row, why);
    return error < 0 ? fail(why, error, "it cannot keep parity for other nodes: %s", why->text) : 0;
}
