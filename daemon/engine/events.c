#include "daemon/engine/events.h"

#include <stdlib.h>
#include <string.h>

struct event {
    struct list link;
    enum event_kind kind;
    void *job;
    uint32_t subject;
    size_t length;
    _Alignas(8) char bytes[];
};

static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list events = {&events, &events};
static ev_async events_waiting;

void engine_report(enum event_kind kind, void *job_context, uint32_t subject, const void *bytes,
                   size_t length)
{
    struct event *event = engine_allocate(sizeof(*event) + length + 1);
    *event = (struct event){.kind = kind, .job = job_context, .subject = subject, .length = length};
    memcpy(event->bytes, bytes, length);
    pthread_mutex_lock(&events_lock);
    list_append(&events, &event->link);
    pthread_mutex_unlock(&events_lock);
    ev_async_send(EV_DEFAULT_UC, &events_waiting);
}

void engine_tell_rank(void *job_context, uint32_t rank, const struct control_message *message)
{
    engine_report(EVENT_FOR_RANK, job_context, rank, message, sizeof(*message));
}

static void free_event(struct event *event)
{
    if (event->kind == EVENT_FOR_RANK)
        control_close_fds((struct control_message *)event->bytes);
    free(event);
}

void engine_forget_events(const void *job_context)
{
    pthread_mutex_lock(&events_lock);
    LIST_FOR_EACH (node, &events) {
        if (((struct event *)node)->job == job_context) {
            list_remove(node);
            free_event((struct event *)node);
        }
    }
    pthread_mutex_unlock(&events_lock);
}

static void deliver_events(struct ev_loop *loop, ev_async *watcher, int flags)
{
    (void)loop;
    (void)watcher;
    (void)flags;
    for (;;) {
        pthread_mutex_lock(&events_lock);
        struct event *event = (struct event *)list_pop(&events);
        pthread_mutex_unlock(&events_lock);
        if (!event)
            return;
        if (event->kind == EVENT_NOTE)
            engine.events->note(event->job, event->subject, event->bytes, event->length);
        else if (event->kind == EVENT_RANK_FLUSHED)
            engine.events->rank_flushed(event->job, event->subject);
        else if (event->kind == EVENT_RANK_SETTLED)
            engine.events->rank_settled(event->job, event->subject);
        else if (event->kind == EVENT_RANK_MISBEHAVED)
            engine.events->rank_misbehaved(event->job, event->subject, event->bytes);
        else if (event->kind == EVENT_FOR_RANK)
            engine.events->tell_rank(event->job, event->subject, (struct control_message *)event->bytes);
        else
            engine.events->failed(event->job, event->subject, event->bytes);
        free_event(event);
    }
}

void events_start(void)
{
    ev_async_init(&events_waiting, deliver_events);
    ev_async_start(EV_DEFAULT, &events_waiting);
}
