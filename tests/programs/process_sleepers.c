/* Many threads that sleep and poll, and must never be interrupted, until the file "stop" exists. */
#include "tests/programs/native.h"

#include <poll.h>
#include <pthread.h>

#define SLEEPERS 200

static void *sleep_for_good(void *polls)
{
    for (;;)
        CHECK_EQUAL(polls ? poll(NULL, 0, 60000) : usleep(900000), 0);
    return NULL;
}

int main(void)
{
    join_job(0);
    for (uintptr_t i = 0; i < SLEEPERS; i++)
        CHECK_EQUAL(pthread_create(&(pthread_t){0}, NULL, sleep_for_good, (void *)(i % 2)), 0);
    say("ready");
    wait_for_file("stop");
    say("passed");
    return 0;
}
