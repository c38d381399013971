#include "daemon/engine/remote_keys.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct grant {
    struct wire_key terms;
    struct link *link;
    struct granule *granule; /* NULL while it waits for memory */
    struct list entry;       /* among the granule's grants, or the waiting */
    bool is_recalled;
};

static struct list waiting = {&waiting, &waiting};

/* Remote keys and grants both begin with the granule's name. */
static int compare_names(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct wire_granule));
}

static void post(struct link *link, enum wire_type type, const struct wire_key *terms)
{
    link_post(link, type, 0, terms, sizeof(*terms));
}

/* The borrower's side */

struct remote_key *remote_key_get(struct route *route, uint32_t rank, uint32_t arena, uint64_t address)
{
    const struct layout *layout = route->job->layout;
    struct wire_granule name = {route->job->start, rank, arena, address / FRAME_GRANULE};
    struct remote_key *key = engine_find(&name, &route->link->remote_keys, compare_names);
    if (!key) {
        key = engine_allocate(sizeof(*key));
        *key = (struct remote_key){.terms = {.granule = name, .node = layout->self}, .link = route->link};
        engine_index(key, &route->link->remote_keys, compare_names);
        post(route->link, WIRE_KEY_WANTED, &key->terms);
    }
    if (key->state == KEY_RECALLED)
        return NULL;
    key->users++;
    return key;
}

static void end_if_over(struct remote_key *key)
{
    if (key->users > 0 || key->state < KEY_RECALLED)
        return;
    if (key->state == KEY_RECALLED)
        post(key->link, WIRE_KEY_RETURN, &key->terms);
    tdelete(key, &key->link->remote_keys, compare_names);
    free(key);
}

void remote_key_put(struct remote_key *key)
{
    key->users--;
    end_if_over(key);
}

static bool on_news_of_key(struct link *link, enum wire_type type, const struct wire_key *terms)
{
    struct remote_key *key = engine_find(terms, &link->remote_keys, compare_names);
    if (!key || key->state != (type == WIRE_KEY_GRANT ? KEY_ASKED : KEY_GRANTED))
        return false;
    if (type == WIRE_KEY_GRANT)
        key->terms = *terms;
    key->state = type == WIRE_KEY_RECALL ? KEY_RECALLED : terms->length > 0 ? KEY_GRANTED : KEY_REFUSED;
    end_if_over(key);
    return true;
}

/* The owner's side */

static void free_grant(void *item)
{
    struct grant *grant = item;
    list_remove(&grant->entry);
    if (grant->granule)
        granule_put(grant->granule);
    free(grant);
}

static void end_grant(struct grant *grant)
{
    tdelete(grant, &grant->link->grants, compare_names);
    free_grant(grant);
}

static void recall(struct granule *granule)
{
    LIST_FOR_EACH (node, &granule->grants) {
        struct grant *grant = CONTAINER_OF(node, struct grant, entry);
        if (!grant->is_recalled)
            post(grant->link, WIRE_KEY_RECALL, &grant->terms);
        grant->is_recalled = true;
    }
}

/* Returns false if it has to wait. */
static bool answer(struct grant *grant)
{
    struct wire_key *terms = &grant->terms;
    const struct wire_granule *name = &terms->granule;
    struct route *route = route_named_by(grant->link, name->start, terms->node);
    int error = route && job_node_of(route->job, name->rank) == route->job->layout->self
                    ? granule_get_for_peer(job_port(route->job, name->rank), grant->link->rail, name->arena,
                                           name->number, &grant->granule)
                    : -EFAULT;
    if (error == -EAGAIN)
        return false;
    if (error < 0) {
        post(grant->link, WIRE_KEY_GRANT, terms);
        end_grant(grant);
        return true;
    }
    const struct driver_memory *memory = grant->granule->memory;
    terms->length = (uint32_t)memory->range.length;
    terms->address = grant->granule->address;
    terms->key = memory->key;
    terms->base = (uintptr_t)memory->range.base;
    list_remove(&grant->entry);
    grant->granule->recall = recall;
    list_append(&grant->granule->grants, &grant->entry);
    post(grant->link, WIRE_KEY_GRANT, terms);
    return true;
}

int remote_keys_serve(void)
{
    int answered = 0;
    while (!list_is_empty(&waiting) && answer(CONTAINER_OF(waiting.next, struct grant, entry)))
        answered++;
    return answered;
}

bool remote_key_on_record(struct link *link, const struct wire_record *record)
{
    const struct wire_key *terms = (const void *)(record + 1);
    if (record->length != sizeof(*terms))
        return false;
    if (record->type == WIRE_KEY_GRANT || record->type == WIRE_KEY_RECALL)
        return on_news_of_key(link, record->type, terms);
    struct grant *grant = engine_find(terms, &link->grants, compare_names);
    if (record->type == WIRE_KEY_RETURN && grant) {
        end_grant(grant);
        return true;
    }
    if (record->type != WIRE_KEY_WANTED || grant)
        return false;
    grant = engine_allocate(sizeof(*grant));
    *grant = (struct grant){.terms = {.granule = terms->granule, .node = terms->node}, .link = link};
    engine_index(grant, &link->grants, compare_names);
    list_append(&waiting, &grant->entry);
    return true;
}

void remote_keys_drop_all(struct link *link)
{
    tdestroy(link->remote_keys, free);
    tdestroy(link->grants, free_grant);
    link->remote_keys = link->grants = NULL;
}
