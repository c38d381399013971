#include "ckptd/relay/key_cache.h"

#include <stdlib.h>

struct page {
    struct channel_frame answer; /* with no body until it has come */
    uint32_t *waiters;
    size_t waiter_count;
};

static void give_to(struct page *page, uint32_t line, key_receiver *give, void *context)
{
    page->answer.line = line;
    give(context, &page->answer);
}

bool key_cache_ask(struct key_cache *cache, const struct channel_frame *question, key_receiver *give,
                   void *context)
{
    struct page *page = map_enter(&cache->pages, KEY_OF(question->value), sizeof(*page));
    if (page->answer.body)
        give_to(page, question->line, give, context);
    else
        ARRAY_ADD(page->waiters, page->waiter_count) = question->line;
    return page->waiter_count != 1;
}

bool key_cache_take(struct key_cache *cache, const struct channel_frame *answer, key_receiver *give,
                    void *context)
{
    struct page *page = map_find(&cache->pages, KEY_OF(answer->value));
    if (!page || page->waiter_count == 0)
        return false;
    page->answer = *answer;
    page->answer.body = memcpy(checked(malloc(answer->length + 1)), answer->body, answer->length);
    bool is_for_a_waiter = false;
    for (size_t i = 0; i < page->waiter_count; i++) {
        is_for_a_waiter |= page->waiters[i] == answer->line;
        give_to(page, page->waiters[i], give, context);
    }
    page->waiter_count = 0;
    return is_for_a_waiter;
}

static void free_page(const void *number, void *value, void *context)
{
    (void)number, (void)context;
    struct page *page = value;
    free(page->answer.body);
    free(page->waiters);
}

void key_cache_clear(struct key_cache *cache)
{
    map_visit(&cache->pages, free_page, NULL);
    map_clear(&cache->pages);
}
