#include "libclient/core/match.h"

#include "libclient/core/pool.h"

#include <errno.h>

#define FIRST_BUCKETS 256
#define UNHASHED_BITS_MAX 8

static int table_init(struct match_table *table, size_t buckets)
{
    *table = (struct match_table){
        .buckets = pool_alloc(buckets * sizeof(struct list)), .mask = buckets - 1, .hashed = UINT64_MAX};
    if (!table->buckets)
        return -ENOMEM;
    for (size_t i = 0; i < buckets; i++)
        list_init(&table->buckets[i]);
    return 0;
}

int matcher_init(struct matcher *matcher)
{
    *matcher = (struct matcher){0};
    list_init(&matcher->masked);
    list_init(&matcher->arrivals);
    int error = table_init(&matcher->posted, FIRST_BUCKETS);
    return error < 0 ? error : table_init(&matcher->unexpected, FIRST_BUCKETS);
}

void match_table_grow(struct match_table *table)
{
    size_t buckets = table->mask + 1;
    struct match_table larger;
    if (table_init(&larger, 4 * buckets) < 0)
        return;
    larger.hashed = table->hashed;
    for (size_t i = 0; i < buckets; i++) {
        LIST_FOR_EACH (node, &table->buckets[i]) {
            struct match_key *key = CONTAINER_OF(node, struct match_key, link);
            list_append(match_bucket(&larger, key->source, key->tag), node);
        }
    }
    larger.count = table->count;
    pool_free(table->buckets, buckets * sizeof(struct list));
    *table = larger;
}

void match_learn_to_ignore(struct matcher *matcher, uint64_t ignore)
{
    uint64_t hashed = matcher->posted.hashed & ~ignore;
    if (__builtin_popcountl(~hashed) > UNHASHED_BITS_MAX || matcher->posted.count + matcher->wildcards > 0)
        return;
    matcher->posted.hashed = matcher->unexpected.hashed = hashed;
    LIST_FOR_EACH (node, &matcher->arrivals) {
        struct match_key *key = &CONTAINER_OF(node, struct match_message, arrival)->key;
        list_remove(&key->link);
        list_append(match_bucket(&matcher->unexpected, key->source, key->tag), &key->link);
    }
}

static bool accepts(const struct belay_selector *selector, belay_addr_t source, uint64_t tag)
{
    return ((selector->tag ^ tag) & ~selector->ignore) == 0 &&
           (selector->source == BELAY_ANY_SOURCE || selector->source == source);
}

struct match_receive *match_take_among_wildcards(struct matcher *matcher, belay_addr_t source, uint64_t tag)
{
    struct match_receive *oldest =
        (struct match_receive *)match_table_find(&matcher->posted, true, source, tag, 0);
    struct match_receive *any =
        (struct match_receive *)match_table_find(&matcher->posted, true, BELAY_ANY_SOURCE, tag, 0);
    if (any && (!oldest || any->order < oldest->order))
        oldest = any;
    LIST_FOR_EACH (node, &matcher->masked) {
        struct match_receive *masked = CONTAINER_OF(node, struct match_receive, key.link);
        if (oldest && masked->order > oldest->order)
            break;
        if (accepts(&(struct belay_selector){masked->key.source, masked->key.tag, masked->ignore}, source,
                    tag)) {
            oldest = masked;
            break;
        }
    }
    if (oldest)
        match_unpost(matcher, oldest);
    return oldest;
}

struct match_message *match_find_by_wildcard(struct matcher *matcher, const struct belay_selector *selector)
{
    LIST_FOR_EACH (node, &matcher->arrivals) {
        struct match_message *message = CONTAINER_OF(node, struct match_message, arrival);
        if (accepts(selector, message->key.source, message->key.tag))
            return message;
    }
    return NULL;
}

void match_visit_posted(struct matcher *matcher, void (*visit)(struct match_receive *, void *), void *context)
{
    for (size_t i = 0; i <= matcher->posted.mask; i++)
        LIST_FOR_EACH (node, &matcher->posted.buckets[i])
            visit(CONTAINER_OF(node, struct match_receive, key.link), context);
    LIST_FOR_EACH (node, &matcher->masked)
        visit(CONTAINER_OF(node, struct match_receive, key.link), context);
}
