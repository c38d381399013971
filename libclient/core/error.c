#include "libclient/core/error.h"

#include <belay/belay.h>

/* The service thread has reasons of its own: a first use of this in a thread may call malloc. */
static _Thread_local struct reason last;

struct reason *last_error(void)
{
    return &last;
}

const char *belay_error(void)
{
    return last.text;
}

const char *belay_version(void)
{
    return RELEASE_VERSION;
}
