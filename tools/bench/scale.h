/* How start-up, a checkpoint, memory and latency grow with a job's ranks and nodes. */
#pragma once

#include "tools/bench/rounds.h"

enum scale_figure {
    SCALE_START,      /* until every rank has talked to ranks 0 and 1 */
    SCALE_CHECKPOINT, /* all of `belay checkpoint` */
    SCALE_MEMORY,     /* proportional set size of all processes, daemons included */
    SCALE_LATENCY,    /* between ranks 0 and 1, while the others sleep */
    SCALE_FIGURES,
};

struct scale_shape {
    unsigned ranks, nodes;
};

/* One round, in the working directory, in seconds and bytes. The nodes are the first of the network's hosts,
 * or daemons on loopback. */
int scale_measure(struct scale_shape shape, const struct bench_network *network,
                  double figures[SCALE_FIGURES], struct reason *why);
