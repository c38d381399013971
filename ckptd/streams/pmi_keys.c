#include "ckptd/streams/pmi_keys.h"

#include "ckptd/job.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/relay/bytes.h"

#include <search.h>
#include <stdlib.h>

enum page_state {
    PAGE_ABSENT,
    PAGE_WANTED,
    PAGE_HERE,
};

struct pmi_world pmi_world = {.name = "belay"};

static struct bytes news; /* since the last barrier */
static struct channel_pages pages;
static uint8_t *page_states;

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

static void put(const char *key, const char *value)
{
    if (!pmi_world_put(&pmi_world, key, value))
        ranks_fail(EXIT_NOT_STARTED, "belay-ckptd is out of memory");
}

static void put_all(const char *strings, size_t length)
{
    for (const char *key = strings; length > 0 && key < strings + length && after(key) < strings + length;
         key = after(after(key)))
        put(key, after(key));
}

void pmi_keys_note_put(const char *key, const char *value)
{
    bytes_append_text(&news, key);
    bytes_append_text(&news, value);
}

void pmi_keys_send_news(void)
{
    tell_run(CHANNEL_BARRIER, 0, news.data, news.end);
    bytes_free(&news);
}

bool pmi_keys_have(const char *key)
{
    if (pages.count == 0)
        return true;
    int32_t page = page_of_key(pages, key);
    uint8_t *state = &page_states[page - pages.first];
    if (*state == PAGE_ABSENT) {
        tell_run(CHANNEL_KEYS_WANTED, page, NULL, 0);
        *state = PAGE_WANTED;
    }
    return *state == PAGE_HERE;
}

void pmi_keys_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_PAGES && frame->length == sizeof(pages) && job.first_rank != 0) {
        memcpy(&pages, frame->body, sizeof(pages));
        free(page_states);
        page_states = must_allocate(pages.count + 1, 1);
    } else if (frame->type == CHANNEL_KEYS && frame->value == NO_PAGE) {
        put_all(frame->body, frame->length);
    } else if (frame->type == CHANNEL_KEYS && (uint32_t)(frame->value - pages.first) < pages.count) {
        put_all(frame->body, frame->length);
        put_all(news.data, news.end); /* these are newer */
        page_states[frame->value - pages.first] = PAGE_HERE;
    }
}

static FILE *writing;

static void write_entry(const void *node, VISIT visit, int depth)
{
    (void)depth;
    const char *entry = *(char *const *)node;
    if (visit == postorder || visit == leaf)
        fwrite(entry, (size_t)(after(after(entry)) - entry), 1, writing);
}

void pmi_keys_write(FILE *stream)
{
    writing = stream;
    twalk(pmi_world.entries, write_entry);
}

bool pmi_keys_read(FILE *stream, uint32_t count, bool takes)
{
    char *key = NULL, *value = NULL;
    size_t key_room = 0, value_room = 0;
    for (; count > 0 && getdelim(&key, &key_room, '\0', stream) > 0 &&
           getdelim(&value, &value_room, '\0', stream) > 0;
         count--)
        if (takes)
            put(key, value);
    free(key);
    free(value);
    return count == 0;
}
