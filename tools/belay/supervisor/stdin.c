#include "tools/belay/supervisor/stdin.h"

#include "tools/belay/supervisor/supervisor.h"

#include <string.h>
#include <unistd.h>

#define KEPT_MAX GIB

static struct {
    bool keeps, has_overflowed, is_held;
    bool is_wanted, has_ended, may_move;
    struct bytes bytes;
    /* Offsets in stdin: of the first byte that is kept, of the next to send, and of this start's first. */
    uint64_t first, next, origin;
    uint64_t at_cut; /* what the checkpoint under way covers */
    off_t file_offset;
} spool;

static void forget_before(uint64_t offset)
{
    spool.bytes.start += offset - spool.first;
    spool.first = offset;
}

static void send_if_wanted(void)
{
    const char *next = spool.bytes.data + spool.bytes.start + (spool.next - spool.first);
    size_t length =
        min_u64(spool.bytes.end - spool.bytes.start - (spool.next - spool.first), CHANNEL_INPUT_MAX);
    if (spool.is_wanted && length == 0 && !spool.has_ended) {
        terminal_want_input(true);
    } else if (spool.is_wanted) {
        spool.is_wanted = false;
        node_send(nodes.placed[0], CHANNEL_INPUT, 0, next, length);
        spool.next += length;
    }
    spool.has_overflowed |= spool.next - spool.first > KEPT_MAX;
}

/* The node has all that was sent. */
static void forget_what_is_of_no_use(void)
{
    if ((!spool.keeps || spool.has_overflowed) && !spool.is_held)
        forget_before(spool.next);
}

static void on_input(const char *bytes, size_t length)
{
    bytes_append(&spool.bytes, bytes, length);
    spool.has_ended = length == 0;
    send_if_wanted();
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    uint64_t offset = 0;
    memcpy(&offset, frame->body, min_u64(frame->length, sizeof(offset)));
    offset += spool.origin;
    if (frame->type == CHANNEL_INPUT_WANTED) {
        spool.is_wanted = true;
        forget_what_is_of_no_use();
        send_if_wanted();
    } else if (frame->type == CHANNEL_INPUT_REWIND) {
        spool.next = spool.first;
        spool.is_wanted = false;
        node_send(nodes.placed[0], CHANNEL_INPUT_REWIND, 0, NULL, 0);
    } else if (offset >= spool.first && offset <= spool.next) {
        spool.at_cut = offset;
        spool.is_held = spool.may_move;
    }
}

void stdin_begin(void)
{
    const struct launch *launch = start.launch;
    terminal.on_input = on_input;
    nodes.on_frame[CHANNEL_INPUT_WANTED] = nodes.on_frame[CHANNEL_INPUT_KEPT] =
        nodes.on_frame[CHANNEL_INPUT_REWIND] = on_frame;
    if (launch->recoveries == 0)
        spool.file_offset = lseek(STDIN_FILENO, 0, SEEK_CUR);
    else if (launch->hosts.count == 0 && launch->manifest.job.generation == 0)
        lseek(STDIN_FILENO, spool.file_offset, SEEK_SET); /* rank 0 has read a file itself */
    spool.keeps = launch->manifest.settings.recovery != RECOVERY_NONE;
    spool.next = spool.origin = spool.at_cut = spool.first;
    spool.is_wanted = spool.is_held = spool.may_move = false;
}

void stdin_expect_move(bool expects)
{
    spool.may_move = expects;
    spool.is_held = false;
}

void stdin_on_move(void)
{
    spool.next = spool.origin = spool.at_cut;
    spool.is_wanted = false;
}

void stdin_on_commit(void)
{
    if (spool.at_cut >= spool.first) {
        forget_before(spool.at_cut);
        spool.has_overflowed = false;
    }
}

bool stdin_has_overflowed(void)
{
    return spool.has_overflowed;
}
