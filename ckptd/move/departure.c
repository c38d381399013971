#include "ckptd/move/departure.h"

#include "ckptd/files/base/map.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/job.h"
#include "ckptd/move/replica.h"
#include "ckptd/move/transfer.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/part.h"
#include "ckptd/tree/helpers.h"
#include "proto/base/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct move_plan move_plan;

struct traveller {
    pid_t pid;
    struct replica replica;
    bool is_captured;
    uint64_t bytes_ahead;
};

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;  /* over the trees, until they have been sent */
static pthread_mutex_t breaking = PTHREAD_MUTEX_INITIALIZER; /* over each stream's pointer */

static struct {
    struct layout *layout;
    struct channel_ports ports;
    struct saved_tree *trees;
    struct traveller *travellers;
    size_t count;
    struct sealed *control;
    bool is_broken;
} own;

static size_t members_bytes(const struct saved_tree *tree)
{
    return tree->header.count * sizeof(*tree->members);
}

static void forget_trees(void)
{
    for (uint32_t i = 0; own.trees && i < job.end_rank - job.first_rank; i++)
        free(own.trees[i].members);
    for (size_t i = 0; i < own.count; i++)
        replica_free(&own.travellers[i].replica);
    free(own.trees);
    free(own.travellers);
    own.travellers = NULL;
    own.count = 0;
}

static void take_trees(const struct saved_tree *trees)
{
    forget_trees();
    own.trees = must_allocate(job.end_rank - job.first_rank, sizeof(*own.trees));
    for (uint32_t i = 0; i < job.end_rank - job.first_rank; i++) {
        const struct id_table *ids = &board_desk(job.first_rank + i)->facts.ids;
        own.trees[i] = (struct saved_tree){trees[i].header, must_allocate(1, members_bytes(&trees[i]) + 1)};
        for (uint32_t j = 0; j < trees[i].header.count; j++)
            if ((own.trees[i].members[j] = trees[i].members[j]).kind != MEMBER_ZOMBIE)
                ARRAY_ADD(own.travellers, own.count) =
                    (struct traveller){.pid = ids_to_real(ids, ID_OF_PROCESS, trees[i].members[j].pid)};
    }
}

void departure_begin(void)
{
    size_t length = layout_bytes(move_plan.layout->node_count);
    own.layout = memcpy(must_allocate(1, length), move_plan.layout, length);
    own.ports = move_plan.terms.ports;
    helpers_survey();
    take_trees(helpers_trees());
}

int departure_confirm(const struct saved_tree *trees, struct reason *why)
{
    if (!own.control)
        take_trees(trees);
    for (uint32_t i = 0; i < job.end_rank - job.first_rank; i++)
        if (memcmp(&trees[i].header, &own.trees[i].header, sizeof(trees[i].header)) != 0 ||
            memcmp(trees[i].members, own.trees[i].members, members_bytes(&trees[i])) != 0)
            return fail(why, -ERESTART, "the processes of rank %u come and go", job.first_rank + i);
    return 0;
}

static int check(struct sealed *stream, struct reason *why)
{
    return sealed_flush(stream) ? 0
                                : fail(why, -ECONNRESET, "cannot send to node %s: the connection was lost",
                                       own.layout->nodes[own.layout->self].name);
}

static int call(struct sealed **stream, uint32_t number, struct reason *why)
{
    struct sealed *made = sealed_call(own.layout, own.layout->self, &own.ports, SERVICE_MOVE, why);
    if (!made)
        return fail(why, -EHOSTUNREACH, "cannot send to node %s: %s",
                    own.layout->nodes[own.layout->self].name, why->text);
    sealed_set_patience(made, own.layout->timeout_ms);
    pthread_mutex_lock(&breaking);
    *stream = made;
    if (own.is_broken)
        sealed_break(made);
    pthread_mutex_unlock(&breaking);
    sealed_write(made, &number, sizeof(number));
    return 0;
}

static int send_trees(struct reason *why)
{
    int error = call(&own.control, TRANSFER_CONTROL, why);
    for (uint32_t i = 0; error == 0 && i < job.end_rank - job.first_rank; i++) {
        sealed_write(own.control, &own.trees[i].header, sizeof(own.trees[i].header));
        sealed_write(own.control, own.trees[i].members, members_bytes(&own.trees[i]));
    }
    return error < 0 ? error : check(own.control, why);
}

static int open_stream(struct traveller *traveller, struct reason *why)
{
    if (traveller->replica.stream)
        return 0;
    pthread_mutex_lock(&opening); /* which also spares the new node a crowd of callers */
    int error = own.control ? 0 : send_trees(why);
    if (error == 0)
        error = call(&traveller->replica.stream, (uint32_t)(traveller - own.travellers), why);
    pthread_mutex_unlock(&opening);
    return error;
}

int departure_send(struct tracked *process, bool is_last, struct reason *why)
{
    struct traveller *traveller = own.travellers;
    while (traveller < own.travellers + own.count && traveller->pid != process->pid)
        traveller++;
    if (traveller == own.travellers + own.count) /* it is new, which departure_confirm() will find */
        return 0;
    int error = open_stream(traveller, why);
    if (error < 0 || (error = replica_update(&traveller->replica, &process->view, is_last, why)) < 0)
        return error;
    error = check(traveller->replica.stream, why);
    if (!is_last)
        traveller->bytes_ahead = traveller->replica.bytes_sent;
    __atomic_store_n(&traveller->is_captured, is_last, __ATOMIC_RELEASE); /* for its sink's thread */
    return error;
}

int departure_take_memory(uint32_t index, struct image_sink *sink)
{
    struct traveller *traveller = &own.travellers[index];
    bool is_captured = __atomic_load_n(&traveller->is_captured, __ATOMIC_ACQUIRE);
    int error = open_stream(traveller, &sink->why);
    if (error < 0)
        return error;
    if (!is_captured)
        replica_empty(&traveller->replica);
    bool is_whole = replica_complete(&traveller->replica, sink->pipe);
    error = check(traveller->replica.stream, &sink->why);
    return error < 0 || is_whole ? error
                                 : fail(&sink->why, -EPIPE,
                                        "the snapshot of rank %u was killed before it was sent", sink->rank);
}

static int send_file(uint32_t generation, const struct manifest_part *part, struct reason *why)
{
    char path[PATH_MAX];
    mirror_path(path, job.directory, generation, part->name);
    int fd = part_open(path, why), error = fd < 0 ? fd : 0;
    char *block = must_allocate(1, MIRROR_BLOCK_BYTES);
    for (uint64_t at = 0, step; at < part->bytes && error == 0; at += step) {
        step = min_u64(part->bytes - at, MIRROR_BLOCK_BYTES);
        if (read_fully(fd, block, step) != (ssize_t)step)
            error = fail(why, -EIO, "cannot read %s", path);
        else if (!sealed_write(own.control, block, step))
            error = check(own.control, why);
        job.bytes_stored += step;
    }
    free(block);
    close_fd(&fd);
    return error;
}

int departure_finish(const struct node_files *files, struct reason *why)
{
    static struct transfer_summary summary;
    bool is_wanted[ARRAY_LENGTH(files->parts)] = {0};
    summary.files = *files;
    daemon_link_read_ledger(&summary.ledger);
    sealed_write(own.control, &summary, sizeof(summary));
    sealed_flush(own.control);
    sealed_read(own.control, is_wanted, files->count);
    int error = 0;
    for (uint32_t i = 0; i < files->count && error == 0; i++)
        error = is_wanted[i] ? send_file(files->generation, &files->parts[i], why) : 0;
    if (error == 0 && sealed_flush(own.control))
        sealed_read(own.control, is_wanted, 1);
    return error < 0 ? error : check(own.control, why);
}

void departure_report(struct channel_move_step *report)
{
    for (const struct traveller *traveller = own.travellers; traveller < own.travellers + own.count;
         traveller++) {
        report->bytes_ahead += traveller->bytes_ahead;
        report->bytes_stopped += traveller->replica.bytes_sent - traveller->bytes_ahead;
        report->is_tracked |= traveller->is_captured;
    }
}

void departure_break(void)
{
    pthread_mutex_lock(&breaking);
    own.is_broken = true;
    sealed_break(own.control);
    for (size_t i = 0; i < own.count; i++)
        sealed_break(own.travellers[i].replica.stream);
    pthread_mutex_unlock(&breaking);
}

void departure_free(void)
{
    forget_trees();
    sealed_close(own.control);
    free(own.layout);
    own = (__typeof__(own)){0};
}
