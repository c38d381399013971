#include "tools/belay/supervisor/survey.h"

#include "ckptd/files/log/reader.h"
#include "tools/belay/supervisor/deal.h"

static bool concerns_all; /* what the first node's survey has said */

static void send_each_its_own(const struct undo_survey *survey, size_t log_count)
{
    struct deal deal = deal_begin();
    for (size_t i = 0; i < log_count; i++) {
        const struct surveyed_log *log = &survey->logs[i];
        deal_item(&deal, i, log->name.first_rank, log->end_rank, log->host);
    }
    for (uint32_t node = 1; node < nodes.count; node++) {
        struct bytes body = {0};
        bytes_append(&body, survey, sizeof(*survey));
        deal_from_host(&deal, node, nodes.placed[node]->hello.host);
        deal_copy(&deal, node, survey->logs, sizeof(*survey->logs), &body);
        node_send(nodes.placed[node], CHANNEL_SURVEY, 0, body.data, body.end);
        bytes_free(&body);
    }
    deal_end(&deal);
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
