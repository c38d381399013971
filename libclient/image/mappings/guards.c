/* Guard pages within a mapping, which glibc 2.42 puts below each thread's stack. The mapping itself is
 * another kind's. */
#include "libclient/image/mappings/kind.h"
#include "proto/base/page_scan.h"

#include <errno.h>
#include <fcntl.h>

#define GUARD_INSTALL 102

struct guard {
    struct kept_mapping kept; /* of the first alone */
    struct guard *next;
    struct page_run run;
};

static int save(struct draft *draft, const struct mapping *mapping, struct kept_mapping **kept)
{
    if (mapping->line.shared || !has_flag(mapping, " gu"))
        return MAPPING_IS_OTHER;
    int pagemap = (int)raw_syscall(SYS_open, (long)"/proc/self/pagemap", O_RDONLY | O_CLOEXEC, 0),
        result = MAPPING_IS_OTHER;
    struct guard *first = NULL;
    for (struct page_run run = {.end = mapping->line.start};
         result > 0 && page_scan(pagemap, run.end, mapping->line.end, SCAN_GUARD, 0, &run) > 0;) {
        struct guard *guard = draft_keep(draft, sizeof(*guard));
        result = guard ? result : -ENOMEM;
        if (guard) {
            *guard = (struct guard){.next = first, .run = run};
            first = guard;
        }
    }
    raw_syscall(SYS_close, pagemap, 0, 0);
    *kept = first ? &first->kept : NULL;
    return result;
}

/* An older kernel refuses, and the program runs as it would have there. */
static int restore(const struct kept_mapping *kept, struct reason *why)
{
    (void)why;
    for (const struct guard *guard = (const void *)kept; guard; guard = guard->next)
        madvise((void *)guard->run.start, guard->run.end - guard->run.start, GUARD_INSTALL);
    return 0;
}

const struct mapping_kind guards_kind = {save, restore};
