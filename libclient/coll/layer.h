/* What libbelay-coll offers to other layers. Private, as the core's layer.h is. */
#pragma once

#include "proto/base/macros.h"

#include <belay/coll.h>

/* Under the gate. The request's `on_done` runs under it too, in a later pass, whatever the outcome. */
EXPORT void belay_layer_collective(struct belay_group *group, const struct belay_collective *collective,
                                   struct belay_request *request);

/* 40 bits, which no other group of any member's has. */
EXPORT uint64_t belay_layer_group_context(const struct belay_group *group);
