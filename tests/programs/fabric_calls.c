/* The libfabric provider, called directly, in the ways that no MPI is sure to. Each scenario runs on two
 * ranks. */
#include "tests/programs/check.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#define PIECES 4
#define GAP 16
#define PEER 0 /* the one address in the vector */
#define TAG 7

static const size_t lengths[] = {0, 3, 100, 8192, 8193, 3 * MIB + 1};

static int rank;
static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_ep *endpoint;
static struct fid_cq *sent, *received;
static struct fid_cntr *counter; /* of everything */

/* A message laid out with gaps, whose second piece is empty. */
struct scattered {
    unsigned char *memory;
    size_t length;
    struct iovec pieces[PIECES];
};

/* A seed of 0 leaves it blank. */
static struct scattered scatter(size_t length, uint64_t seed)
{
    struct scattered data = {.memory = allocate(length + (size_t)PIECES * GAP), length};
    const size_t ends[PIECES + 1] = {0, length / 5, length / 5, length / 2 + (size_t)rank * length / 4,
                                     length};
    for (size_t i = 0; i < PIECES; i++) {
        data.pieces[i] = (struct iovec){data.memory + ends[i] + i * GAP, ends[i + 1] - ends[i]};
        for (size_t at = ends[i]; at < ends[i + 1] && seed != 0; at++)
            data.memory[at + i * GAP] = pattern_byte(at, seed);
    }
    return data;
}

static void check_and_free(struct scattered *data, uint64_t seed)
{
    struct scattered expected = scatter(data->length, seed);
    CHECK(memcmp(data->memory, expected.memory, data->length + (size_t)PIECES * GAP) == 0);
    free(expected.memory);
    free(data->memory);
}

static struct fi_cq_tagged_entry next_from(struct fid_cq *queue)
{
    struct fi_cq_tagged_entry entry;
    ssize_t result;
    while ((result = fi_cq_read(queue, &entry, 1)) == -FI_EAGAIN)
        sched_yield();
    CHECK_EQUAL(result, 1);
    return entry;
}

static void swap_with_peer(uint64_t *word)
{
    uint64_t own = *word;
    CHECK_EQUAL(fi_tinject(endpoint, &own, sizeof(own), PEER, TAG + 1), 0);
    CHECK_EQUAL(fi_trecv(endpoint, word, sizeof(*word), NULL, PEER, TAG + 1, 0, NULL), 0);
    next_from(received);
}

static void meet(void)
{
    swap_with_peer(&(uint64_t){0});
}

/* The arrays are wiped once each call has returned, and so is what was injected. */
static void exchange(size_t length, bool is_tagged, uint64_t flags)
{
    struct scattered out = scatter(length, 1 + (uint64_t)rank), in = scatter(length, 0);
    CHECK_EQUAL(is_tagged ? fi_trecvv(endpoint, in.pieces, NULL, PIECES, PEER, TAG, 0, &in)
                          : fi_recvv(endpoint, in.pieces, NULL, PIECES, PEER, &in),
                0);
    memset(in.pieces, 0, sizeof(in.pieces));
    struct fi_msg_tagged tagged = {out.pieces, NULL, PIECES, PEER, TAG, 0, &out, 0};
    struct fi_msg plain = {out.pieces, NULL, PIECES, PEER, &out, 0};
    CHECK_EQUAL(is_tagged ? fi_tsendmsg(endpoint, &tagged, flags) : fi_sendmsg(endpoint, &plain, flags), 0);
    memset(out.pieces, 0, sizeof(out.pieces));
    if (flags & FI_INJECT)
        memset(out.memory, 0, length);
    CHECK(next_from(sent).op_context == &out);
    struct fi_cq_tagged_entry entry = next_from(received);
    CHECK(entry.op_context == &in);
    CHECK_EQUAL(entry.len, length);
    check_and_free(&in, 2 - (uint64_t)rank);
    free(out.memory);
}

static void messages_in_pieces(void)
{
    uint64_t exchanges = 0;
    for (size_t i = 0; i < LENGTH(lengths); i++)
        for (unsigned way = 0; way < (lengths[i] <= info->tx_attr->inject_size ? 4 : 2); way++, exchanges++)
            exchange(lengths[i], way & 1, way & 2 ? FI_INJECT : 0);
    CHECK_EQUAL(fi_cntr_read(counter), 2 * exchanges);

    struct iovec too_many[PIECES + 1] = {0};
    CHECK_EQUAL(fi_tsendv(endpoint, too_many, NULL, LENGTH(too_many), PEER, TAG, NULL), -FI_EINVAL);
    CHECK_EQUAL(fi_recvv(endpoint, too_many, NULL, LENGTH(too_many), PEER, NULL), -FI_EINVAL);
}

static void claims_in_pieces(void)
{
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        struct scattered out = scatter(lengths[i], 1 + (uint64_t)rank), in = scatter(lengths[i], 0);
        struct fi_context claim;
        CHECK_EQUAL(fi_tsendv(endpoint, out.pieces, NULL, PIECES, PEER, TAG, NULL), 0);
        meet();
        struct fi_msg_tagged message = {in.pieces, NULL, PIECES, PEER, TAG, 0, &claim, 0};
        CHECK_EQUAL(fi_trecvmsg(endpoint, &message, FI_PEEK | FI_CLAIM), 0);
        CHECK_EQUAL(next_from(received).len, lengths[i]);
        CHECK_EQUAL(fi_trecvmsg(endpoint, &message, FI_CLAIM), 0);
        CHECK_EQUAL(next_from(received).len, lengths[i]);
        next_from(sent);
        check_and_free(&in, 2 - (uint64_t)rank);
        free(out.memory);
    }
}

static void write_and_read_back(size_t length, uint64_t flags)
{
    unsigned char *window = allocate(GAP + length);
    struct fid_mr *region;
    CHECK_EQUAL(
        fi_mr_reg(domain, window, GAP + length, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL), 0);
    uint64_t key = fi_mr_key(region);
    swap_with_peer(&key);

    struct scattered out = scatter(length, 1 + (uint64_t)rank), back = scatter(length, 0);
    struct fi_msg_rma message = {out.pieces, NULL, PIECES, PEER, &(struct fi_rma_iov){GAP, length, key},
                                 1,          &out, 0};
    CHECK_EQUAL(fi_writemsg(endpoint, &message, flags), 0);
    if (flags & FI_INJECT)
        memset(out.memory, 0, length);
    CHECK(next_from(sent).op_context == &out);
    CHECK_EQUAL(fi_readv(endpoint, back.pieces, NULL, PIECES, PEER, GAP, key, &back), 0);
    CHECK(next_from(sent).op_context == &back);
    check_and_free(&back, 1 + (uint64_t)rank);
    meet();
    CHECK(is_filled(window + GAP, length, 2 - (uint64_t)rank));
    CHECK_EQUAL(fi_close(&region->fid), 0);
    free(out.memory);
    free(window);
}

static void accesses_in_pieces(void)
{
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        write_and_read_back(lengths[i], 0);
        if (lengths[i] <= info->tx_attr->inject_size)
            write_and_read_back(lengths[i], FI_INJECT);
    }
}

/* The third message leaves less room than the least that was asked for, which gives the buffer back. */
static void many_in_one_buffer(void)
{
    static char buffer[400], message[100];
    size_t least = 128;
    CHECK_EQUAL(fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof(least)), 0);
    struct fi_msg room = {&(struct iovec){buffer, sizeof(buffer)}, NULL, 1, FI_ADDR_UNSPEC, buffer, 0};
    CHECK_EQUAL(fi_recvmsg(endpoint, &room, FI_MULTI_RECV), 0);
    for (uint64_t i = 0; i < 3; i++)
        CHECK_EQUAL(fi_injectdata(endpoint, fill(message, sizeof(message), i), sizeof(message), i, PEER), 0);
    const char *unused = buffer;
    for (uint64_t i = 0; i < 3; i++) {
        struct fi_cq_tagged_entry entry = next_from(received);
        CHECK(entry.op_context == buffer && entry.data == i && entry.len == sizeof(message));
        CHECK((char *)entry.buf >= unused && is_filled(entry.buf, entry.len, i));
        CHECK_EQUAL(!!(entry.flags & FI_MULTI_RECV), i == 2);
        unused = (char *)entry.buf + entry.len;
    }
}

static void open_endpoint(struct fid_av **peers)
{
    struct fi_info *hints = fi_allocinfo();
    struct fid_fabric *fabric;
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_MULTI_RECV;
    hints->tx_attr->iov_limit = PIECES;
    CHECK_EQUAL(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), 0);
    CHECK(info->tx_attr->iov_limit == PIECES && info->rx_attr->iov_limit == PIECES);
    CHECK_EQUAL(fi_fabric(info->fabric_attr, &fabric, NULL), 0);
    CHECK_EQUAL(fi_domain(fabric, info, &domain, NULL), 0);
    CHECK_EQUAL(fi_endpoint(domain, info, &endpoint, NULL), 0);
    CHECK_EQUAL(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, peers, NULL), 0);
    CHECK_EQUAL(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &sent, NULL), 0);
    CHECK_EQUAL(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &received, NULL), 0);
    CHECK_EQUAL(fi_cntr_open(domain, &(struct fi_cntr_attr){0}, &counter, NULL), 0);
    CHECK_EQUAL(fi_ep_bind(endpoint, &(*peers)->fid, 0), 0);
    CHECK_EQUAL(fi_ep_bind(endpoint, &sent->fid, FI_TRANSMIT), 0);
    CHECK_EQUAL(fi_ep_bind(endpoint, &received->fid, FI_RECV), 0);
    CHECK_EQUAL(fi_ep_bind(endpoint, &counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE), 0);
    CHECK_EQUAL(fi_enable(endpoint), 0);
    fi_freeinfo(hints);
}

/* Names are passed through files. */
static void find_peer(struct fid_av *peers)
{
    static const char *const files[] = {"name0", "name1"}, *const drafts[] = {"draft0", "draft1"};
    char name[FI_NAME_MAX];
    size_t length = sizeof(name);
    CHECK_EQUAL(fi_getname(&endpoint->fid, name, &length), 0);
    FILE *file = fopen(drafts[rank], "w");
    CHECK(file && fwrite(name, length, 1, file) == 1 && fclose(file) == 0);
    CHECK_EQUAL(rename(drafts[rank], files[rank]), 0);
    wait_for_file(files[1 - rank]);
    file = fopen(files[1 - rank], "r");
    CHECK(file && fread(name, length, 1, file) == 1 && fclose(file) == 0);
    CHECK_EQUAL(fi_av_insert(peers, name, 1, NULL, 0, NULL), 1);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(messages_in_pieces),
        SCENARIO(claims_in_pieces),
        SCENARIO(accesses_in_pieces),
        SCENARIO(many_in_one_buffer),
    };
    const char *own_rank = getenv("PMI_RANK");
    struct fid_av *peers;
    rank = own_rank && strcmp(own_rank, "1") == 0;
    open_endpoint(&peers);
    find_peer(peers);
    run_scenario(scenarios, LENGTH(scenarios), argv[argc > 1]);
    meet();
    CHECK_EQUAL(fi_close(&endpoint->fid), 0);
    say("passed");
    return 0;
}
