/* libbelay-pmi.so: PMI-1 calls as requests to ckptd. */
#include "libclient/pmi/pmi.h"

#include "libclient/core/layer.h"
#include "proto/base/io.h"
#include "proto/base/text.h"
#include "proto/environment.h"
#include "proto/pmi_wire.h"

#include <belay/belay.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool initialized;
static int own_rank, job_size;

/* A rank in MPI_Finalize's barrier may still owe its peers the rest of a send. */
static void make_progress_until_readable(void)
{
    struct pollfd fds[] = {{.fd = STREAM_PMI, .events = POLLIN}, {.fd = belay_fd(NULL), .events = POLLIN}};
    while (fds[0].revents == 0 && belay_progress(NULL) >= 0)
        poll(fds, ARRAY_LENGTH(fds), belay_arm(NULL) == 0 ? -1 : 0);
}

static bool read_line(char *line)
{
    /* There is one answer at a time, so nothing can follow the newline. */
    for (size_t used = 0; used < PMI_LINE_MAX;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(STREAM_PMI, line + used, PMI_LINE_MAX - used));
        if (got <= 0)
            break;
        used += (size_t)got;
        if (line[used - 1] == '\n') {
            line[used - 1] = '\0';
            return true;
        }
    }
    return false;
}

struct answer {
    char text[PMI_LINE_MAX];
    struct pmi_line words;
};

PRINTF_LIKE(2) static int ask(struct answer *answer, const char *format, ...)
{
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(answer->text, sizeof(answer->text), format, arguments);
    va_end(arguments);
    bool is_barrier = strcmp(answer->text, "cmd=barrier_in\n") == 0;

    pthread_mutex_lock(&asking);
    /* A question that is on its way would be lost in a restart. */
    bool attached = belay_hold() == 0;
    bool sent = send_fully(STREAM_PMI, answer->text, strlen(answer->text)) == 0;
    if (sent && is_barrier && belay_layer_is_finishing())
        make_progress_until_readable();
    bool answered = sent && read_line(answer->text);
    if (attached)
        belay_release();
    pthread_mutex_unlock(&asking);
    bool succeeded = answered && pmi_parse(answer->text, &answer->words) &&
                     strcmp(pmi_word(&answer->words, "rc"), "0") == 0;
    return succeeded ? PMI_SUCCESS : PMI_FAIL;
}

int PMI_Init(int *spawned)
{
    uint64_t rank, size;
    struct answer answer;
    if (!parse_unsigned(getenv(ENV_RANK), 10, INT_MAX, &rank) ||
        !parse_unsigned(getenv(ENV_SIZE), 10, INT_MAX, &size) ||
        ask(&answer, "cmd=init pmi_version=1 pmi_subversion=1 client=belay\n") != PMI_SUCCESS) {
        fprintf(stderr, "belay: descriptor %d does not lead to `belay run`; a wrapper must leave it open\n",
                STREAM_PMI);
        return PMI_FAIL;
    }
    fcntl(STREAM_PMI, F_SETFD, FD_CLOEXEC);
    own_rank = (int)rank;
    job_size = (int)size;
    initialized = true;
    *spawned = 0;
    return PMI_SUCCESS;
}

int PMI_Initialized(int *result)
{
    *result = initialized;
    return PMI_SUCCESS;
}

int PMI_Finalize(void)
{
    struct answer answer;
    if (!initialized)
        return PMI_ERR_INIT;
    initialized = false;
    return ask(&answer, "cmd=finalize\n");
}

int PMI_Abort(int status, const char *message)
{
    /* Open MPI's message is always "N/A". No answer comes, and another thread may be asking. */
    (void)message;
    char line[64];
    int length = snprintf(line, sizeof(line), "cmd=abort exitcode=%d\n", status);
    fflush(NULL);
    send_fully(STREAM_PMI, line, (size_t)length);
    _exit(status);
}

static int give(int *result, int value)
{
    *result = value;
    return initialized ? PMI_SUCCESS : PMI_ERR_INIT;
}

int PMI_Get_size(int *size)
{
    return give(size, job_size);
}

int PMI_Get_rank(int *rank)
{
    return give(rank, own_rank);
}

int PMI_Get_universe_size(int *size)
{
    return give(size, job_size);
}

int PMI_Get_appnum(int *number)
{
    return give(number, 0);
}

/* Each rank is told that it is alone on its node. Otherwise the MPI would share memory between ranks behind
 * Belay's back, and they could be neither saved nor moved apart. */
int PMI_Get_clique_size(int *size)
{
    return give(size, 1);
}

int PMI_Get_clique_ranks(int *ranks, int capacity)
{
    return capacity < 1 ? PMI_ERR_INVALID_LENGTH : give(ranks, own_rank);
}

int PMI_Barrier(void)
{
    struct answer answer;
    return ask(&answer, "cmd=barrier_in\n");
}

/* A job has one space of keys. */
int PMI_KVS_Get_my_name(char *name, int capacity)
{
    return snprintf(name, (size_t)capacity, "belay") < capacity ? PMI_SUCCESS : PMI_ERR_INVALID_LENGTH;
}

int PMI_KVS_Get_name_length_max(int *length)
{
    return give(length, PMI_NAME_MAX);
}

int PMI_KVS_Get_key_length_max(int *length)
{
    return give(length, PMI_KEY_MAX);
}

int PMI_KVS_Get_value_length_max(int *length)
{
    return give(length, PMI_VALUE_MAX);
}

static bool is_key(const char *key)
{
    return *key != '\0' && strlen(key) < PMI_KEY_MAX && !strpbrk(key, " \n");
}

int PMI_KVS_Put(const char *space, const char *key, const char *value)
{
    (void)space;
    struct answer answer;
    if (!is_key(key))
        return PMI_ERR_INVALID_KEY;
    if (strlen(value) > PMI_VALUE_MAX || strchr(value, '\n'))
        return PMI_ERR_INVALID_VAL;
    return ask(&answer, "cmd=put kvsname=belay key=%s value=%s\n", key, value);
}

/* Each put has reached ckptd by the time that it returns. */
int PMI_KVS_Commit(const char *space)
{
    (void)space;
    return initialized ? PMI_SUCCESS : PMI_ERR_INIT;
}

int PMI_KVS_Get(const char *space, const char *key, char *value, int capacity)
{
    (void)space;
    struct answer answer;
    if (!is_key(key) || ask(&answer, "cmd=get kvsname=belay key=%s\n", key) != PMI_SUCCESS)
        return PMI_ERR_INVALID_KEY;
    int length = snprintf(value, (size_t)capacity, "%s", pmi_word(&answer.words, "value"));
    return length < capacity ? PMI_SUCCESS : PMI_ERR_INVALID_LENGTH;
}
