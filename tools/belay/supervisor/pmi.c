#include "tools/belay/supervisor/pmi.h"

#include "tools/belay/cli.h"
#include "tools/belay/supervisor/supervisor.h"

#define KEY_PAGE_BYTES (16 * KIB) /* on average */

static struct {
    struct barrier barrier;
    bool any_never_joined;
    struct bytes keys; /* in the order that they came in, so a later value replaces an earlier */
    size_t published;  /* bytes of those */
    struct channel_pages pages;
    struct bytes *contents;
} pmi;

static void free_pages(void)
{
    for (uint32_t i = 0; i < pmi.pages.count; i++)
        bytes_free(&pmi.contents[i]);
    free(pmi.contents);
}

static void make_pages(void)
{
    free_pages();
    pmi.pages = (struct channel_pages){pmi.pages.first + (int32_t)pmi.pages.count,
                                       (uint32_t)(pmi.keys.end / KEY_PAGE_BYTES + 1)};
    pmi.contents = or_exit(calloc(pmi.pages.count, sizeof(*pmi.contents)));
    const char *end = pmi.keys.data + pmi.keys.end;
    for (const char *key = pmi.keys.data, *value, *next; key < end; key = next) {
        value = key + strnlen(key, (size_t)(end - key)) + 1;
        next = value < end ? value + strnlen(value, (size_t)(end - value)) + 1 : end + 1;
        if (next <= end)
            bytes_append(&pmi.contents[page_of_key(pmi.pages, key) - pmi.pages.first], key,
                         (size_t)(next - key));
    }
}

static void publish(void)
{
    size_t length = pmi.keys.end - pmi.published;
    if (length == 0)
        return;
    const char *news = pmi.keys.data + pmi.published;
    pmi.published = pmi.keys.end;
    if (pmi.keys.end <= KEY_PAGE_BYTES) {
        nodes_send(CHANNEL_KEYS, NO_PAGE, news, length);
        return;
    }
    make_pages();
    node_send(nodes.placed[0], CHANNEL_KEYS, NO_PAGE, news, length);
    nodes_send(CHANNEL_PAGES, 0, &pmi.pages, sizeof(pmi.pages));
}

static void on_barrier(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    bytes_append(&pmi.keys, frame->body, frame->length);
    if (!barrier_arrive(&pmi.barrier, 0))
        return;
    start.has_started_up = true;
    publish();
    nodes_send(CHANNEL_BARRIER, 0, NULL, 0);
}

/* One that asks for a page of the past is about to hear of the new ones. */
static void on_keys_wanted(struct node *node, const struct channel_frame *frame)
{
    uint32_t index = (uint32_t)(frame->value - pmi.pages.first);
    if (index < pmi.pages.count)
        node_send(node, CHANNEL_KEYS, frame->value, pmi.contents[index].data, pmi.contents[index].end);
}

static void on_state(struct node *node, const struct channel_frame *frame)
{
    uint32_t size = start.launch->manifest.job.size;
    if (node->index != 0 || frame->length < size)
        return;
    bytes_append(&pmi.keys, frame->body + size, frame->length - size);
    publish();
    for (uint32_t i = 1; i < nodes.count; i++)
        node_send(nodes.placed[i], CHANNEL_STAGES, 0, frame->body + nodes.layout->nodes[i].first_rank,
                  nodes.layout->nodes[i].rank_count);
}

static void on_never_joined(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    if (!pmi.any_never_joined)
        nodes_send(CHANNEL_NEVER_JOINED, frame->value, NULL, 0);
    pmi.any_never_joined = true;
}

void pmi_welcome(struct node *node)
{
    node_send(node, CHANNEL_PAGES, 0, &pmi.pages, sizeof(pmi.pages));
}

void pmi_begin(void)
{
    free_pages();
    bytes_free(&pmi.keys);
    pmi = (__typeof__(pmi)){0};
    nodes.on_frame[CHANNEL_BARRIER] = on_barrier;
    nodes.on_frame[CHANNEL_KEYS_WANTED] = on_keys_wanted;
    nodes.on_frame[CHANNEL_PMI_STATE] = on_state;
    nodes.on_frame[CHANNEL_NEVER_JOINED] = on_never_joined;
}
