/* Where a scheduler starts ckptds but cannot carry their channels, each calls `belay run` back over TCP:
 *
 *     belay-ckptd --call-back VARIABLE ADDRESS PORT NAME
 *
 * It shows the secret in that variable of its environment, which other users cannot read. A "-" stands for
 * the address or the name that Slurm gives a task. The answer may send it on to a relay, which gives none. */
#pragma once

#include "proto/control/node.h"

#define CALL_BACK_SECRET_BYTES 64

struct call_back {
    char secret[CALL_BACK_SECRET_BYTES];
    char name[NODE_NAME_MAX], host_name[NODE_NAME_MAX];
    uint32_t line; /* for a relay */
};

struct call_back_answer {
    uint32_t line;
    char address[64], port[8]; /* empty if this connection is the channel */
};

struct call_back_terms {
    char secret[CALL_BACK_SECRET_BYTES];
    uint16_t ports[2]; /* the range to listen in, or zeros */
};
