#include "libclient/core/card.h"

#include <string.h>

#define CARD_MAGIC 0x63796c62 /* "blyc" */
#define CARD_VERSION 1

void belay_card(const struct belay_endpoint *endpoint, struct belay_card *card)
{
    struct card fields = {CARD_MAGIC, CARD_VERSION, core.job, belay_self(endpoint)};
    *card = (struct belay_card){0};
    memcpy(card->bytes, &fields, sizeof(fields));
}

int card_read(const struct belay_card *card, struct card *fields)
{
    memcpy(fields, card->bytes, sizeof(*fields));
    if (fields->magic != CARD_MAGIC || fields->version != CARD_VERSION)
        return fail(last_error(), -EINVAL, "this is not a business card of version %d", CARD_VERSION);
    return 0;
}
