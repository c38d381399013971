/* A model of ckptd: its start, PMI, its lease and its end. */
#include "ckptd/files/log/reader.h"
#include "proto/network/wire.h"
#include "tests/simulation/checks.h"
#include "tools/belay/cli.h"

#include <stdlib.h>

#define LOOKED_UP 2 /* keys, by each node */
#define KEY_TEXT 64
#define DOUBT_BYTES 2048 /* of a node whose ranks each append to a file */
#define WORK_MOST (200 * MILLISECOND)

struct cluster cluster;

static const struct channel_start *order_of(const struct ckptd *ckptd)
{
    return ckptd->job->plain;
}

static bool is_restored(const struct ckptd *ckptd)
{
    return order_of(ckptd)->job.flags & JOB_RESTORED;
}

static void later(struct ckptd *ckptd, void (*run)(void *, uint64_t), int64_t most)
{
    events_add(draw_work(most), (struct event){run, ckptd, .on = ckptd->machine});
}

void ckptd_tell(struct ckptd *ckptd, enum channel_type type, int value, const void *body, size_t length)
{
    if (!ckptd->is_gone)
        channel_tell(ckptd->channel, &(struct channel_frame){type, value, (uint32_t)length, (char *)body, 0});
}

struct ckptd *ckptd_start(struct machine *machine, struct carrier *channel)
{
    machine->ckptd = or_exit(malloc(sizeof(*machine->ckptd)));
    *machine->ckptd = (struct ckptd){machine, .channel = channel};
    return machine->ckptd;
}

void ckptd_kill(struct ckptd *ckptd)
{
    if (ckptd->is_gone)
        return;
    ckptd->is_gone = true;
    ckptd->has_ranks = false;
    checks_set_acting(ckptd, false);
    if (ckptd->job)
        belayd_close(ckptd);
    bytes_free(&ckptd->parts);
    channel_close(ckptd->channel);
}

void ckptd_review(struct ckptd *ckptd)
{
    if (ckptd->is_gone || ckptd->has_ranks || ckptd->attempt.number != 0 || !ckptd->is_ending)
        return;
    if (ckptd->has_gone_on && !ckptd->is_done)
        ckptd_tell(ckptd, CHANNEL_DONE, 0, NULL, 0);
    ckptd->is_done = true;
    if (ckptd->is_closed) {
        ckptd_tell(ckptd, CHANNEL_FINISHED, 0, &(struct counters){0}, sizeof(struct counters));
        ckptd_kill(ckptd);
    }
}

static void on_ranks_gone(void *subject, uint64_t unused)
{
    (void)unused;
    struct ckptd *ckptd = subject;
    if (ckptd->has_ranks) {
        ckptd->has_ranks = false;
        belayd_set_ranks(ckptd, RANK_GONE);
    }
    ckptd_review(ckptd);
}

/* One that has not been let go leaves at once. */
static void end_ranks(struct ckptd *ckptd, int64_t grace)
{
    ckptd->is_closed |= !ckptd->has_gone_on;
    ckptd->is_ending = true;
    later(ckptd, on_ranks_gone, grace);
}

static void close_now(struct ckptd *ckptd)
{
    ckptd->is_closed = true;
    if (!ckptd->has_gone_on)
        end_ranks(ckptd, 0);
    saving_give_up(ckptd);
}

static void fail_by_accident(struct ckptd *ckptd, const char *text)
{
    struct channel_failure failure = {SCOPE_NODE, .kind = FAILURE_ACCIDENT};
    copy_text(failure.why.text, sizeof(failure.why.text), text);
    if (!ckptd->is_ending) {
        ckptd_tell(ckptd, CHANNEL_FAILED, 1, &failure, sizeof(failure));
        ckptd_tell(ckptd, CHANNEL_ENDING, false, NULL, 0);
    }
}

void ckptd_lose_rank(struct ckptd *ckptd)
{
    fail_by_accident(ckptd, "a rank was killed");
    end_ranks(ckptd, 2 * SECOND);
}

void ckptd_lose_node(struct ckptd *ckptd, uint32_t node)
{
    ckptd_tell(ckptd, CHANNEL_SUSPECT, (int)node, NULL, 0);
    ckptd_tell(ckptd, CHANNEL_ENDING, true, NULL, 0);
    fail_by_accident(ckptd, "a neighbour is lost");
    end_ranks(ckptd, MILLISECOND);
    close_now(ckptd);
}

/* The kernel's timer, which a frozen machine obeys before it does anything else. */
static void on_lease_timer(void *subject, uint64_t unused)
{
    (void)unused;
    struct ckptd *ckptd = subject;
    int64_t left = ckptd->lease_end - machine_clock(ckptd->machine);
    if (left <= 0)
        ckptd_kill(ckptd);
    else if (!ckptd->is_gone)
        events_add(left + MILLISECOND, (struct event){on_lease_timer, .subject = ckptd});
}

static void say_hello(void *subject, uint64_t unused)
{
    (void)unused;
    struct ckptd *ckptd = subject;
    uint32_t number = (uint32_t)(ckptd->machine - cluster.machines);
    uint64_t id = XXH3_64bits(&number, sizeof(number));
    struct channel_hello hello = {
        {id, ~id * 3, .verbs_ports = 1, 2, WIRE_OLDEST, WIRE_NEWEST}, id, id, .boot = id};
    for (uint32_t i = 0; i < hello.card.address_count; i++)
        hello.card.addresses[i] =
            (struct node_address){{.s6_addr32 = {0, 0, htonl(0xffff), htonl((10 + i) << 24 | number)}},
                                  .port = (uint16_t)draw(28000) + 32768};
    ckptd_tell(ckptd, CHANNEL_HELLO, 0, &hello, sizeof(hello));
}

static void take_setup(struct ckptd *ckptd, int64_t sent_at)
{
    const struct channel_setup *setup = ckptd->shared->plain;
    int64_t now = machine_clock(ckptd->machine);
    ckptd->lease = lease_begin(setup->lease_ms * MILLISECOND, sent_at, now);
    ckptd->lease_end = lease_renew(&ckptd->lease, sent_at, now);
    on_lease_timer(ckptd, 0);
    later(ckptd, say_hello, WORK_MOST);
}

static const char *key_of(uint32_t rank, char key[KEY_TEXT])
{
    snprintf(key, KEY_TEXT, "card-of-%u", rank);
    return key;
}

static void append_key(struct bytes *keys, uint32_t rank)
{
    char text[KEY_TEXT];
    bytes_append_text(keys, key_of(rank, text));
    snprintf(text, sizeof(text), "%048x", rank);
    bytes_append_text(keys, text);
}

static void say_ready(void *ckptd, uint64_t unused)
{
    (void)unused;
    ckptd_tell(ckptd, CHANNEL_READY, 0, &(struct channel_ports){0}, sizeof(struct channel_ports));
}

/* Every node has changed a file. */
static void tell_survey(struct ckptd *ckptd)
{
    const struct layout *layout = ckptd->job->layout;
    struct bytes survey = {0};
    bytes_append(&survey, &(struct undo_survey){.concerns_all = false}, sizeof(struct undo_survey));
    for (const struct layout_node *node = layout->nodes; node < layout->nodes + layout->node_count; node++) {
        struct surveyed_log log = {
            {.first_rank = node->first_rank}, node->first_rank + node->rank_count, node->card.id};
        bytes_append(&survey, &log, sizeof(log));
    }
    ckptd_tell(ckptd, CHANNEL_SURVEY, 0, survey.data, survey.end);
    bytes_free(&survey);
}

static void load_if_possible(struct ckptd *ckptd)
{
    if (!ckptd->job || ckptd->is_loaded)
        return;
    bool puts_back = order_of(ckptd)->files_flags & FILES_PUT_BACK;
    if (ckptd->node != 0 && ((puts_back && !ckptd->has_survey) || (is_restored(ckptd) && !ckptd->has_stages)))
        return;
    ckptd->is_loaded = true;
    if (ckptd->node == 0 && is_restored(ckptd)) {
        struct bytes state = {0};
        for (uint32_t rank = 0; rank < order_of(ckptd)->job.size; rank++)
            bytes_append(&state, "", 1);
        for (uint32_t rank = 0; rank < order_of(ckptd)->job.size; rank++)
            append_key(&state, rank);
        ckptd_tell(ckptd, CHANNEL_PMI_STATE, 0, state.data, state.end);
        bytes_free(&state);
    }
    if (ckptd->node == 0 && puts_back)
        tell_survey(ckptd);
    else if (puts_back)
        ckptd_tell(ckptd, CHANNEL_DOUBTS, 0, (char[DOUBT_BYTES]){0}, DOUBT_BYTES);
    later(ckptd, say_ready, WORK_MOST);
}

static void take_job(struct ckptd *ckptd, const struct channel_place *place)
{
    struct shared *job = ckptd->job = ckptd->shared;
    struct channel_start *order = job->plain;
    if (job->number == 0) {
        struct reason why;
        job->layout = (struct layout *)(order + 1);
        REQUIRE(layout_validate(job->layout, order->layout_bytes, order->job.size, &why) == 0, "%s",
                why.text);
        job->nodes = or_exit(calloc(job->layout->node_count, sizeof(void *)));
        job->number = order->job.epoch;
        cluster.job = !cluster.job || job->number > cluster.job->number ? job : cluster.job;
    }
    job->nodes[ckptd->node = place->node] = ckptd;
    checks_on_start(ckptd);
    belayd_open(ckptd);
    load_if_possible(ckptd);
}

static void begin_to_run(struct ckptd *ckptd)
{
    belayd_set_ranks(ckptd, RANK_RUNNING);
    if (++ckptd->job->running == ckptd->job->layout->node_count && cluster.on_running)
        cluster.on_running();
}

static void go_on(struct ckptd *ckptd)
{
    checks_set_acting(ckptd, true);
    ckptd->has_gone_on = ckptd->has_ranks = true;
    if (is_restored(ckptd)) {
        begin_to_run(ckptd);
        return;
    }
    const struct layout_node *self = &ckptd->job->layout->nodes[ckptd->node];
    struct bytes keys = {0};
    for (uint32_t i = 0; i < self->rank_count; i++)
        append_key(&keys, self->first_rank + i);
    ckptd_tell(ckptd, CHANNEL_BARRIER, 0, keys.data, keys.end);
    bytes_free(&keys);
}

/* Rank 0's card, and a neighbour's. */
static const char *wanted_key(const struct ckptd *ckptd, unsigned which, char key[KEY_TEXT])
{
    const struct layout *layout = ckptd->job->layout;
    return key_of(layout->nodes[which * (ckptd->node + 1) % layout->node_count].first_rank, key);
}

static void on_barrier(struct ckptd *ckptd)
{
    char key[KEY_TEXT];
    if (ckptd->is_finishing)
        end_ranks(ckptd, WORK_MOST);
    else if (ckptd->pages.count == 0 || ckptd->node == 0)
        begin_to_run(ckptd);
    else
        ckptd_tell(ckptd, CHANNEL_KEYS_WANTED, page_of_key(ckptd->pages, wanted_key(ckptd, 0, key)), NULL, 0);
}

static void take_page(struct ckptd *ckptd, const struct channel_frame *frame)
{
    char key[KEY_TEXT];
    wanted_key(ckptd, ckptd->keys_found++, key);
    REQUIRE(memmem(frame->body, frame->length, key, strlen(key) + 1), "page %d lacks %s", frame->value, key);
    if (ckptd->keys_found == LOOKED_UP)
        begin_to_run(ckptd);
    else
        ckptd_tell(ckptd, CHANNEL_KEYS_WANTED,
                   page_of_key(ckptd->pages, wanted_key(ckptd, ckptd->keys_found, key)), NULL, 0);
}

void ckptd_let_ranks_finish(struct ckptd *ckptd)
{
    if (!ckptd->has_ranks || ckptd->is_ending || ckptd->is_finishing)
        return;
    ckptd->is_finishing = true;
    belayd_set_ranks(ckptd, RANK_FINISHING);
    ckptd_tell(ckptd, CHANNEL_BARRIER, 0, NULL, 0);
}

static void on_start_up_frame(struct ckptd *ckptd, const struct channel_frame *frame)
{
    switch (frame->type) {
    case CHANNEL_RELAY:
        channel_become_relay(ckptd->channel, (const void *)frame->body);
        break;
    case CHANNEL_SETUP:
        take_setup(ckptd, *(const int64_t *)frame->body);
        break;
    case CHANNEL_START:
        take_job(ckptd, (const void *)frame->body);
        break;
    case CHANNEL_SURVEY:
    case CHANNEL_STAGES:
        *(frame->type == CHANNEL_SURVEY ? &ckptd->has_survey : &ckptd->has_stages) = true;
        load_if_possible(ckptd);
        break;
    case CHANNEL_PUT_BACK:
        checks_set_acting(ckptd, true);
        later(ckptd, say_ready, WORK_MOST);
        break;
    case CHANNEL_GO:
        go_on(ckptd);
        break;
    case CHANNEL_BARRIER:
        on_barrier(ckptd);
        break;
    case CHANNEL_KEYS:
        if (frame->value != NO_PAGE)
            take_page(ckptd, frame);
        break;
    default:
        break;
    }
}

void ckptd_on_frame(struct ckptd *ckptd, const struct channel_frame *frame)
{
    if (ckptd->is_gone)
        return;
    if (!frame) {
        end_ranks(ckptd, MILLISECOND);
        close_now(ckptd);
        return;
    }
    switch (frame->type) {
    case CHANNEL_SHARED:
        memcpy(&ckptd->shared, frame->body, sizeof(void *));
        break;
    case CHANNEL_PARTS:
        ckptd->parts.end = 0;
        bytes_append(&ckptd->parts, frame->body, frame->length);
        ckptd->parts_generation = (uint32_t)frame->value;
        break;
    case CHANNEL_PAGES:
        memcpy(&ckptd->pages, frame->body, sizeof(ckptd->pages));
        break;
    case CHANNEL_LEASE:
        ckptd->lease_end =
            lease_renew(&ckptd->lease, *(const int64_t *)frame->body, machine_clock(ckptd->machine));
        ckptd_tell(ckptd, CHANNEL_ALIVE, 0, NULL, 0);
        break;
    case CHANNEL_FOLLOW:
        end_ranks(ckptd, 2 * SECOND);
        break;
    case CHANNEL_CLOSE:
        close_now(ckptd);
        break;
    default:
        saving_on_frame(ckptd, frame);
        if (!ckptd->is_ending)
            on_start_up_frame(ckptd, frame);
    }
}
