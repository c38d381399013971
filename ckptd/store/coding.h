/* Making a generation's parity. Each member fetches the segments of the stripes whose parity it keeps:
 *
 *     keeper                               owner
 *       --- an attempt, and a segment ---->
 *       <-- not yet, once a second --------
 *       <-- its load, or that it has none -
 *       <-- the segment's blocks ----------
 */
#pragma once

#include "ckptd/store/code.h"

int coding_listen(const char *directory, struct reason *why);
/* Offers this node's load, and blocks until its share of the parity is durable. */
int coding_run(uint32_t attempt, const struct node_files *load, struct reason *why);
/* Nothing more will be offered for this attempt, or any before it. */
void coding_end(uint32_t attempt);
