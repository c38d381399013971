/* The pages of PMI's keys that have come through a relay since keys were last added, and who waits for those
 * that are on their way. */
#pragma once

#include "ckptd/files/base/map.h"
#include "proto/launch/channel.h"

struct key_cache {
    struct map pages;
};

typedef void key_receiver(void *context, const struct channel_frame *frame);

/* For CHANNEL_KEYS_WANTED. Returns false if the question must go on up. */
bool key_cache_ask(struct key_cache *cache, const struct channel_frame *question, key_receiver *give,
                   void *context);
/* For CHANNEL_KEYS. Returns false if nobody waits for it here. */
bool key_cache_take(struct key_cache *cache, const struct channel_frame *answer, key_receiver *give,
                    void *context);
void key_cache_clear(struct key_cache *cache);
