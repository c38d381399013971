/* A member that goes to the file itself: its pieces are large, or its view steps back or overlaps itself. */
#pragma once

#include "libclient/io/operation.h"

bool direct_suits(const struct operation *operation);
void direct_start(struct operation *operation);
