/* The daemon's log is its stderr. */
#pragma once

#include "proto/base/macros.h"

#include <syslog.h>

/* `priority` is syslog's, and reaches the journal. Users' text is escaped, so that it cannot pass for another
 * line. */
void log_line(int priority, const char *format, ...) PRINTF_LIKE(2);
