#include "libclient/io/direct.h"

#include "libclient/io/cursor.h"
#include "libclient/io/disk.h"

/* Below this, gathering memory into a buffer is quicker than having the kernel do it. */
#define MEMORY_PIECE_MIN KIB
/* A checkpoint waits for the call that is under way, and the rank's work as an aggregator for the task. */
#define BYTES_PER_TASK (16 * MIB)
#define PIECES_PER_CALL 256

struct direct {
    struct task task;
    uint64_t index;
};

static uint64_t mean_piece(const struct stretch *stretch, const struct outline *outline)
{
    return min_u64(stretch->root.count * stretch->root.size / outline->pieces, stretch->length);
}

bool direct_suits(const struct operation *operation)
{
    return !operation->view_outline.is_ordered ||
           (mean_piece(&operation->in_view, &operation->view_outline) >= operation->file->hints.stripe_size &&
            mean_piece(&operation->in_memory, &operation->memory_outline) >= MEMORY_PIECE_MIN);
}

static void move_some(struct task *task)
{
    struct direct *direct = CONTAINER_OF(task, struct direct, task);
    const struct operation *operation = task->operation;
    uint64_t length = min_u64(operation->in_view.length - direct->index, BYTES_PER_TASK);
    struct stretch in_file = stretch_part(operation->in_view, direct->index, length);
    struct stretch in_memory = stretch_part(operation->in_memory, direct->index, length);
    direct->index += length;
    struct cursor file, memory;
    cursor_open(&file, &in_file);
    cursor_open(&memory, &in_memory);
    while (file.left > 0 && task->error == 0) {
        struct row piece = cursor_peek(&file);
        struct iovec pieces[PIECES_PER_CALL];
        int count = 0;
        uint64_t covered = 0;
        for (; count < PIECES_PER_CALL && covered < piece.length; covered += pieces[count++].iov_len) {
            struct row next = cursor_peek(&memory);
            pieces[count] = (struct iovec){(void *)(operation->memory + (uintptr_t)next.position),
                                           min_u64(next.length, piece.length - covered)};
            cursor_skip(&memory, pieces[count].iov_len);
        }
        cursor_skip(&file, covered);
        disk_move(task, pieces, count, piece.position);
    }
}

static void on_moved(struct task *task)
{
    struct direct *direct = CONTAINER_OF(task, struct direct, task);
    struct operation *operation = task->operation;
    operation->count += task->moved;
    operation->file->counts.direct += task->moved;
    if (direct->index < operation->in_view.length && task->error == 0)
        disk_submit(task, operation, move_some, on_moved);
    else
        belay_layer_free(direct, sizeof(*direct));
}

void direct_start(struct operation *operation)
{
    struct direct *direct = belay_layer_alloc_or_break(sizeof(*direct));
    if (!direct)
        return;
    direct->index = 0;
    disk_submit(&direct->task, operation, move_some, on_moved);
}
