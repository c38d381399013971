/* The leases of a recovering job's nodes (ckptd/lease.h). A thread renews them, so a slow disk lets none
 * lapse. */
#pragma once

#include <stdint.h>

/* Around each start of the job. The second returns when none of its ranks can be alive, by clock_now(). */
void leases_begin(void);
int64_t leases_end(void);
/* What the thread does, LEASE_RENEWALS times in the length of one. */
void leases_renew(void);
