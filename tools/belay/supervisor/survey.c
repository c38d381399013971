#include "tools/belay/supervisor/survey.h"

#include "ckptd/files/log/reader.h"
#include "tools/belay/cli.h"

struct host_nodes {
    uint32_t *list;
    size_t count;
};

static bool concerns_all;

static void free_nodes(const void *host, void *of_host, void *context)
{
    (void)host, (void)context;
    free(((struct host_nodes *)of_host)->list);
}

static void deal_out(const struct surveyed_log *log, const struct map *hosts, struct bytes *surveys)
{
    const struct host_nodes *there = map_find(hosts, KEY_OF(log->host));
    for (size_t i = 0; there && i < there->count; i++)
        bytes_append(&surveys[there->list[i]], log, sizeof(*log));
    for (uint32_t node = layout_node_of(nodes.layout, log->name.first_rank);
         node < nodes.count && nodes.layout->nodes[node].first_rank < log->end_rank; node++)
        if (nodes.placed[node]->hello.host != log->host)
            bytes_append(&surveys[node], log, sizeof(*log));
}

static void send_each_its_own(const struct undo_survey *survey, size_t log_count)
{
    struct bytes *surveys = or_exit(calloc(nodes.count, sizeof(*surveys)));
    struct map hosts = {0};
    for (uint32_t node = 0; node < nodes.count; node++) {
        struct host_nodes *there = map_enter(&hosts, KEY_OF(nodes.placed[node]->hello.host), sizeof(*there));
        ARRAY_ADD(there->list, there->count) = node;
        bytes_append(&surveys[node], survey, sizeof(*survey));
    }
    for (size_t i = 0; i < log_count; i++)
        deal_out(&survey->logs[i], &hosts, surveys);
    for (uint32_t node = 0; node < nodes.count; node++) {
        if (node != 0)
            node_send(nodes.placed[node], CHANNEL_SURVEY, 0, surveys[node].data, surveys[node].end);
        bytes_free(&surveys[node]);
    }
    map_visit(&hosts, free_nodes, NULL);
    map_clear(&hosts);
    free(surveys);
}

static void on_survey(struct node *node, const struct channel_frame *frame)
{
    const struct undo_survey *survey = (const void *)frame->body;
    if (node->index != 0 || frame->length < sizeof(*survey))
        return;
    if ((concerns_all = survey->concerns_all))
        nodes_send(CHANNEL_SURVEY, 0, survey, frame->length);
    else
        send_each_its_own(survey, undo_survey_count(frame->length));
}

static void on_doubts(struct node *node, const struct channel_frame *frame)
{
    if (node->stage == NODE_STARTING)
        node_send(nodes.placed[0], CHANNEL_DOUBTS, 0, frame->body, frame->length);
}

void survey_begin(void)
{
    concerns_all = false;
    nodes.on_frame[CHANNEL_SURVEY] = on_survey;
    nodes.on_frame[CHANNEL_DOUBTS] = on_doubts;
}

bool survey_concerns(const struct node *node, const struct node *other)
{
    return concerns_all || node->hello.host == other->hello.host;
}
