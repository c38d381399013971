/* A version is frozen once released. New functions go into a new one. */
BELAY_COLL_1.0 {
global:
    belay_collective_run;
    belay_collective_start;
    belay_group_bridge;
    belay_group_free;
    belay_group_index;
    belay_group_open;
    belay_group_ranks;
    belay_group_size;
    belay_group_split;
    belay_plan_create;
    belay_plan_free;
    belay_plan_start;
    belay_reduce_local;
    belay_timers_print;
    belay_timers_reset;
local:
    *;
};

/* For layers of the same release: see layer.h. */
BELAY_PRIVATE {
global:
    belay_layer_*;
};
