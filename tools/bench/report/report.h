/* All that `belay bench` has measured, as tables or as JSON. A part that has not run is zeros. */
#pragma once

#include "tools/bench/costs.h"
#include "tools/bench/report/checkpoints.h"
#include "tools/bench/report/duels.h"
#include "tools/bench/report/scale.h"
#include "tools/bench/report/table.h"

struct results {
    struct bench one_node, two_nodes, collectives[2], files[2];
    struct costs costs;
    struct checkpoint_results checkpoints;
    struct duel_results recovery, interfaces, applications, watched, periodic;
    struct scale_results scale;
};

void print_results(const struct results *results);
json_t *describe_results(const struct results *results);
