/* A version is frozen once released. New functions go into a new one. */
BELAY_1.0 {
global:
    belay_alloc;
    belay_arm;
    belay_atomic;
    belay_cancel;
    belay_card;
    belay_checkpoint;
    belay_close;
    belay_counter_pending;
    belay_counter_wait;
    belay_deregister;
    belay_descriptor_alloc;
    belay_descriptor_free;
    belay_descriptor_send;
    belay_dump;
    belay_error;
    belay_event_add;
    belay_event_remove;
    belay_fd;
    belay_free;
    belay_get;
    belay_handler_set;
    belay_hold;
    belay_inject;
    belay_inject_max;
    belay_is_done;
    belay_job_size;
    belay_lmt_fetch;
    belay_lmt_offer;
    belay_open;
    belay_peer_add;
    belay_peer_remove;
    belay_phase_set;
    belay_probe;
    belay_progress;
    belay_put;
    belay_recv;
    belay_recv_claimed;
    belay_recv_init;
    belay_register;
    belay_release;
    belay_self;
    belay_send;
    belay_send_init;
    belay_sleep;
    belay_start;
    belay_version;
    belay_wait;
local:
    *;
};

BELAY_1.1 {
global:
    belay_join;
    belay_test;
} BELAY_1.0;

BELAY_1.2 {
global:
    belay_interpose;
} BELAY_1.1;

/* For layers of the same release: see layer.h. */
BELAY_PRIVATE {
global:
    belay_layer_*;
};
