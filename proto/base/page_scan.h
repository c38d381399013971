/* Linux 6.7's PAGEMAP_SCAN, which older headers lack. It calls nothing in libc. */
#pragma once

#include "proto/base/macros.h"
#include "proto/base/raw_syscall.h"

#include <sys/ioctl.h>

#define SCAN_WATCHED (1 << 0) /* its mapping is registered for asynchronous write protection */
#define SCAN_WRITTEN (1 << 1) /* it is not protected */
#define SCAN_OF_FILE (1 << 2)
#define SCAN_PRESENT (1 << 3)
#define SCAN_SWAPPED (1 << 4)
#define SCAN_GUARD (1 << 8) /* from 6.15 */

struct page_run {
    uint64_t start, end, kinds;
};

#define SCAN_PROTECTS 1 /* the pages that it finds */

/* A page is found if, with the `inverted` kinds flipped, it is `all_of` some and `any_of` others. */
struct page_query {
    uint64_t size, flags, start, end;
    uint64_t walk_end; /* a result: where to go on */
    uint64_t runs, capacity, pages_max, inverted, all_of, any_of, returned;
};

/* Returns the number of runs, or a negative errno. */
static inline long page_query(int pagemap, struct page_query *query)
{
    query->size = sizeof(*query);
    return raw_syscall(SYS_ioctl, pagemap, _IOWR('f', 16, *query), (long)query);
}

/* Finds the first run of pages of any of these kinds, of at most `pages_max` unless that is 0. Returns 1, 0
 * if there is none, or a negative errno. */
static inline long page_scan(int pagemap, uint64_t start, uint64_t end, uint64_t kinds, uint64_t pages_max,
                             struct page_run *found)
{
    return page_query(pagemap, &(struct page_query){.start = start,
                                                    .end = end,
                                                    .runs = (uintptr_t)found,
                                                    .capacity = 1,
                                                    .pages_max = pages_max,
                                                    .any_of = kinds,
                                                    .returned = kinds});
}
