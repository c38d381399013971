/* A circular, intrusive, doubly linked list. The same type is the head and the link. */
#pragma once

#include "proto/base/macros.h"

struct list {
    struct list *next;
    struct list *previous;
};

/* The body may remove `node` itself, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name that it declares */
#define LIST_FOR_EACH(node, head)                                                      \
    for (struct list *node = (head)->next, *node##_after = node->next; node != (head); \
         node = node##_after, node##_after = node->next)

/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct list *head)
{
    head->next = head;
    head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline void list_append(struct list *head, struct list *node)
{
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
}

/* Removes `node` and leaves it empty, so that list_is_empty(node) says whether it is on a list. */
static inline void list_detach(struct list *node)
{
    list_remove(node);
    list_init(node);
}

/* Returns the first node, removed, or NULL. */
static inline struct list *list_pop(struct list *head)
{
    struct list *node = head->next;
    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->previous = head;
    return node;
}
