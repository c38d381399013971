/* Registered memory, for a driver that checks a peer's puts and gets by itself. */
#pragma once

#include "driver/driver.h"

struct keys {
    void *memories; /* a tsearch tree */
    uint64_t last;
};

int keys_add(struct keys *keys, const struct driver_range *range, struct driver_memory **memory,
             struct reason *why);
void keys_remove(struct keys *keys, struct driver_memory *memory);
/* NULL unless the range is not empty, and all of it is registered under that key. */
const struct driver_memory *keys_find(const struct keys *keys, uint64_t key, uint64_t address,
                                      uint64_t length);
