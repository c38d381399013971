#include "ckptd/relay/router.h"

#include "ckptd/files/base/map.h"
#include "ckptd/relay/carrier.h"
#include "proto/base/clock.h"

#include <stdlib.h>

uint32_t router_branch_end(uint32_t first, uint32_t end, uint32_t fan_out, uint32_t used)
{
    uint64_t left = fan_out - used, most = 1; /* lines in a branch of the least depth that will do */
    while (left * most < end - first)
        most = 1 + fan_out * most;
    uint64_t for_others = (left - 1) * most;
    return for_others >= end - first - 1 ? first + 1 : (uint32_t)(end - for_others);
}

void router_init(struct router *router, size_t capacity,
                 void (*pass_up)(struct router *, const struct channel_frame *))
{
    *router = (struct router){pass_up, .branches = checked(calloc(capacity, sizeof(struct branch)))};
}

struct branch *router_add(struct router *router, uint32_t first, uint32_t end)
{
    router->branches[router->count] = (struct branch){router, first, .end = end};
    return &router->branches[router->count++];
}

void router_add_range(struct router *router, uint32_t first, uint32_t end, uint32_t fan_out)
{
    for (uint32_t used = 0; first < end; used++)
        first = router_add(router, first, router_branch_end(first, end, fan_out, used))->end;
}

void router_init_relay(struct router *router, const struct channel_relay *order,
                       void (*pass_up)(struct router *, const struct channel_frame *))
{
    router_init(router, min_u64(order->fan_out, order->end - order->first) + 1, pass_up);
    router->is_relay = true;
    router_add(router, order->first, order->first + 1)->has_answered = true;
    router_add_range(router, order->first + 1, order->end, order->fan_out);
}

void router_free(struct router *router)
{
    for (size_t i = 0; i < router->count; i++)
        bytes_free(&router->branches[i].input);
    free(router->branches);
    bytes_free(&router->shared);
    key_cache_clear(&router->keys);
    *router = (struct router){0};
}

static int compare_with_branch(const void *line, const void *member)
{
    const struct branch *branch = member;
    return *(const uint32_t *)line < branch->first ? -1 : *(const uint32_t *)line >= branch->end;
}

struct branch *router_find(const struct router *router, uint32_t line)
{
    return bsearch(&line, router->branches, router->count, sizeof(struct branch), compare_with_branch);
}

void router_reuse(struct branch *branch)
{
    bytes_free(&branch->input);
    branch->has_answered = branch->is_member = branch->has_finished = branch->is_closed = false;
    branch->shared_serial = 0;
}

static void send_on(struct branch *branch, struct channel_frame frame)
{
    frame.line = branch->is_relay ? frame.line : 0;
    carrier_send(branch, &frame);
}

static void pass_to_all(struct router *router, const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_ROLL_CALL && router->is_relay)
        router->pass_up(
            router, &(struct channel_frame){CHANNEL_PRESENT, router->port, .line = router->branches->first});
    if (frame->type == CHANNEL_PAGES)
        key_cache_clear(&router->keys);
    for (struct branch *branch = router->branches; branch < router->branches + router->count; branch++)
        if (branch->is_open && (branch->is_relay || frame->type == CHANNEL_LEASE ||
                                (frame->type != CHANNEL_ROLL_CALL && branch->is_member)))
            send_on(branch, *frame);
}

static bool needs_shared(enum channel_type type)
{
    return type == CHANNEL_RELAY || type == CHANNEL_SETUP || type == CHANNEL_START ||
           type == CHANNEL_MOVE_PLAN;
}

static void close_branch(struct branch *branch)
{
    branch->is_open = false;
    branch->is_closed = true;
}

static void hang_up(struct branch *branch)
{
    close_branch(branch);
    carrier_hang_up(branch, 0);
}

void router_reap(struct branch *branch, int64_t deadline)
{
    close_branch(branch);
    carrier_reap(branch, deadline);
}

static void pass_to_one(struct router *router, const struct channel_frame *frame)
{
    struct branch *branch = router_find(router, frame->line);
    if (!branch || branch->is_closed || (!branch->is_relay && frame->line != branch->first))
        return;
    bool is_for_branch = !branch->is_relay || (frame->line == branch->first && frame->type == CHANNEL_CUT);
    if (is_for_branch && frame->type == CHANNEL_CALL) {
        carrier_call(branch, frame->body, frame->length);
    } else if (is_for_branch && (frame->type == CHANNEL_HANG_UP || frame->type == CHANNEL_CUT)) {
        hang_up(branch);
    } else if (is_for_branch && frame->type == CHANNEL_MEMBER) {
        branch->is_member = frame->value;
    } else if (branch->has_answered) {
        if (needs_shared(frame->type) && branch->shared_serial != router->shared_serial) {
            send_on(branch, (struct channel_frame){CHANNEL_SHARED, .length = (uint32_t)router->shared.end,
                                                   router->shared.data});
            branch->shared_serial = router->shared_serial;
        }
        send_on(branch, *frame);
        if (is_for_branch && frame->type == CHANNEL_RELAY) {
            branch->is_relay = true;
            branch->shared_serial = 0; /* its ckptd had that */
        }
        branch->is_open = true;
    }
}

static void hand_out_keys(void *router, const struct channel_frame *frame)
{
    pass_to_one(router, frame);
}

void router_pass_down(struct router *router, const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_SHARED) {
        router->shared.end = 0;
        bytes_append(&router->shared, frame->body, frame->length);
        router->shared_serial++;
    } else if (frame->line == EVERY_LINE) {
        pass_to_all(router, frame);
    } else if (frame->type != CHANNEL_KEYS || !key_cache_take(&router->keys, frame, hand_out_keys, router)) {
        pass_to_one(router, frame);
    }
}

/* What comes before it is a login script's, and no part of the job's output. */
static void look_for_banner(struct branch *branch)
{
    struct bytes *input = &branch->input;
    size_t length = strlen(CHANNEL_BANNER);
    const char *found = memmem(input->data + input->start, bytes_length(input), CHANNEL_BANNER, length);
    if (found) {
        input->start = (size_t)(found - input->data) + length;
        branch->has_answered = true;
        branch->router->pass_up(branch->router,
                                &(struct channel_frame){CHANNEL_ANSWERED, .line = branch->first});
    } else if (bytes_length(input) > length) {
        input->start = input->end - length;
    }
}

void router_on_input(struct branch *branch)
{
    struct router *router = branch->router;
    if (!branch->has_answered)
        look_for_banner(branch);
    int result = 0;
    for (struct channel_frame frame; branch->has_answered && !branch->is_closed &&
                                     (result = bytes_take_frame(&branch->input, &frame)) > 0;
         free(frame.body)) {
        frame.line = branch->is_relay ? frame.line : branch->first;
        branch->has_finished |= frame.type == CHANNEL_FINISHED;
        if (frame.line < branch->first || frame.line >= branch->end)
            hang_up(branch);
        else if (frame.type != CHANNEL_KEYS_WANTED || !router->is_relay ||
                 !key_cache_ask(&router->keys, &frame, hand_out_keys, router))
            router->pass_up(router, &frame);
    }
    if (result < 0)
        hang_up(branch);
}

void router_on_closed(struct branch *branch, struct channel_closed closed)
{
    close_branch(branch);
    closed.end = branch->end;
    branch->router->pass_up(branch->router, &(struct channel_frame){CHANNEL_CLOSED, 0, sizeof(closed),
                                                                    (char *)&closed, branch->first});
}

int64_t router_patience(const struct branch *branch)
{
    return branch->has_finished ? CHANNEL_CLOSE_SECONDS * SECOND : SECOND;
}
