#include "ckptd/save/outlook.h"

#include "ckptd/job.h"

#include <string.h>

static int64_t due;
static struct reason sighting, failure;

void outlook_tell_daemon(void)
{
    struct control_message message;
    control_init(&message, CONTROL_OUTLOOK);
    message.due_at = due;
    copy_text(message.text, sizeof(message.text), sighting.text[0] != '\0' ? sighting.text : failure.text);
    if (job.greeting.protocol >= PROTOCOL_WITH_OUTLOOK)
        tell_daemon(&message);
}

void outlook_set_due(int64_t due_at)
{
    due = due_at;
    outlook_tell_daemon();
}

void outlook_set_sighting(const char *text)
{
    if (strcmp(text, sighting.text) == 0)
        return;
    copy_text(sighting.text, sizeof(sighting.text), text);
    if (text[0] != '\0')
        tell_run(CHANNEL_OBSTACLE, OBSTACLE_SIGHTED, text, strlen(text));
    outlook_tell_daemon();
}

void outlook_set_failure(const char *text, bool is_finishing)
{
    /* The rest says that the job runs on, which may not stay so. */
    const char *end = strstr(text, ". The job is");
    copy_text(failure.text, end ? min_u64((size_t)(end - text) + 1, REASON_MAX) : REASON_MAX, text);
    if (text[0] == '\0')
        sighting.text[0] = '\0';
    else if (job.layout->self == 0)
        tell_run(CHANNEL_OBSTACLE, is_finishing ? OBSTACLE_FINISHING : OBSTACLE_MET, failure.text,
                 strlen(failure.text));
    outlook_tell_daemon();
}
