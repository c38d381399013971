/* Business cards. */
#pragma once

#include "libclient/core/core.h"

struct card {
    uint32_t magic;
    uint32_t version;
    uint64_t job;
    belay_addr_t address;
};

/* Sets belay_error() if it is not a card. */
int card_read(const struct belay_card *card, struct card *fields);
