#include "ckptd/streams/pmi_server.h"

#include "ckptd/job.h"
#include "ckptd/ranks/environment.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/spawned.h"
#include "proto/base/io.h"
#include "proto/launch/mpis.h"
#include "proto/launch/pmi_world.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define NOBODY UINT32_MAX

struct connection {
    ev_io reader;
    int rank_end; /* a copy, until it is in use */
    enum pmi_stage stage;
    uint32_t barriers_asked;   /* by this process */
    uint32_t barriers_entered; /* by the rank, which may have had others */
    bool is_recognised;        /* libbelay-mpi has seen which MPI it has */
    struct pmi_reader requests;
};

static struct connection *connections;
static struct pmi_world world = {.name = "belay"};
static uint32_t in_barrier, barriers_passed;
static bool is_awaiting_others;
/* What has been put here since the last barrier. */
static FILE *news;
static char *news_bytes;
static size_t news_length;
static uint32_t never_joined = NOBODY; /* a rank that exited without MPI_Init */

void pmi_server_init(void)
{
    connections = must_allocate(job.description.size, sizeof(*connections));
    world.size = job.description.size;
    world.universe = environment_universe_size();
    news = must_open_memory(&news_bytes, &news_length);
}

static const char *value_of(const char *entry)
{
    return entry + strlen(entry) + 1;
}

static void put(const char *key, const char *value)
{
    if (!pmi_world_put(&world, key, value))
        ranks_fail(EXIT_NOT_STARTED, "belay-ckptd is out of memory");
}

static void answer(const struct connection *connection, const char *command)
{
    pmi_answer(connection->reader.fd, command, 0, NULL);
}

void pmi_server_check_barrier(void)
{
    if ((in_barrier > 0 || is_awaiting_others) && never_joined != NOBODY)
        ranks_fail(1, "rank %u exited without calling MPI_Init, while the others wait for it there",
                   never_joined);
    if (in_barrier < job.end_rank - job.first_rank)
        return;
    in_barrier = 0;
    fflush(news);
    tell_run(CHANNEL_BARRIER, 0, news_bytes, news_length);
    rewind(news);
    is_awaiting_others = true;
}

void pmi_server_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_NEVER_JOINED) {
        never_joined = (uint32_t)frame->value;
        pmi_server_check_barrier();
        return;
    }
    const char *end = frame->body + frame->length;
    for (const char *key = frame->body; key < end && value_of(key) < end; key = value_of(value_of(key)))
        put(key, value_of(key));
    is_awaiting_others = false;
    barriers_passed++;
    for (uint32_t rank = 0; rank < job.description.size; rank++) {
        if (rank < job.first_rank || rank >= job.end_rank)
            connections[rank].stage = PMI_INITIALIZED; /* our checkpoint speaks for it */
        else if (connections[rank].barriers_asked == barriers_passed)
            answer(&connections[rank], "barrier_out");
    }
}

static void enter_barrier(struct connection *connection)
{
    if (++connection->barriers_asked <= barriers_passed) {
        answer(connection, "barrier_out");
    } else if (connection->barriers_asked > connection->barriers_entered) {
        connection->barriers_entered++;
        in_barrier++;
        pmi_server_check_barrier();
    }
}

static void serve(void *context, const struct pmi_line *line)
{
    struct connection *connection = context;
    uint32_t rank = (uint32_t)(connection - connections);
    const char *command = pmi_word(line, "cmd");
    if (strcmp(command, "put") == 0)
        fprintf(news, "%s%c%s%c", pmi_word(line, "key"), 0, pmi_word(line, "value"), 0);
    if (pmi_world_serve(&world, connection->reader.fd, line,
                        (size_t)(programs_of_rank(&job.programs, rank) - job.programs.list)))
        return;
    if (strcmp(command, "refuse") == 0) {
        ranks_fail(EXIT_NOT_STARTED, "the program uses \"%s\"; Belay serves " SERVED_MPIS,
                   pmi_word(line, "value"));
    } else if (strcmp(command, "recognised") == 0) {
        connection->is_recognised = true;
        answer(connection, "recognised");
    } else if (strcmp(command, "init") == 0 && !connection->is_recognised) {
        ranks_fail(EXIT_NOT_STARTED,
                   "the program uses MPICH or a relative, linked statically or called through "
                   "dlsym, so Belay cannot see its MPI_Init; link it with the shared library");
    } else if (strcmp(command, "init") == 0) {
        connection->stage = PMI_INITIALIZED;
        close_fd(&connection->rank_end);
        answer(connection, PMI_WELCOME);
    } else if (strcmp(command, "spawning") == 0) {
        spawned_add_parent((pid_t)strtol(pmi_word(line, "pid"), NULL, 10));
    } else if (strcmp(command, "spawned_failed") == 0) {
        ranks_fail((int)strtol(pmi_word(line, "status"), NULL, 10), "%s", pmi_word(line, "value"));
    } else if (strcmp(command, "barrier_in") == 0 && connection->barriers_asked <= barriers_passed) {
        enter_barrier(connection);
    } else if (strcmp(command, "finalize") == 0) {
        connection->stage = PMI_FINALIZED;
        answer(connection, "finalize_ack");
    } else if (strcmp(command, "abort") == 0) {
        long code = strtol(pmi_word(line, "exitcode"), NULL, 10);
        ranks_fail(pmi_status_of_abort(code), "rank %u aborted the job with error code %ld", rank, code);
    } else {
        ranks_fail(1, "rank %u sent \"%.40s\" on descriptor %d, which is not a PMI request that Belay serves",
                   rank, command, STREAM_PMI);
    }
}

/* Returns whether there may be more. */
static bool read_requests(struct connection *connection)
{
    if (!ev_is_active(&connection->reader))
        return false;
    int error = pmi_read(&connection->requests, connection->reader.fd, serve, connection);
    if (error == -EMSGSIZE)
        ranks_fail(1, "rank %td sent a PMI request of over %d bytes", connection - connections, PMI_LINE_MAX);
    if (error < 0 && error != -EAGAIN)
        ev_io_stop(EV_DEFAULT, &connection->reader);
    return error == 0;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop;
    (void)events;
    read_requests(CONTAINER_OF(watcher, struct connection, reader));
}

int pmi_server_open(uint32_t rank, struct reason *why)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(why, "cannot open a socket for PMI");
    connections[rank].rank_end =
        connections[rank].stage == PMI_UNUSED ? fcntl(ends[1], F_DUPFD_CLOEXEC, 0) : -1;
    ev_io_init(&connections[rank].reader, on_readable, ends[0], EV_READ);
    ev_io_start(EV_DEFAULT, &connections[rank].reader);
    return ends[1];
}

int pmi_server_copy_unused(uint32_t rank)
{
    return fcntl(connections[rank].rank_end, F_DUPFD_CLOEXEC, 0);
}

void pmi_server_expect_successor(uint32_t rank, bool from_image)
{
    struct connection *connection = &connections[rank];
    ev_io_stop(EV_DEFAULT, &connection->reader);
    close(connection->reader.fd);
    close_fd(&connection->rank_end);
    connection->requests.used = 0;
    connection->stage = from_image ? connection->stage : PMI_UNUSED;
    connection->barriers_asked = from_image ? barriers_passed : 0;
}

enum pmi_stage pmi_server_rank_exited(uint32_t rank)
{
    struct connection *connection = &connections[rank];
    read_requests(connection);
    if (connection->stage == PMI_UNUSED && never_joined == NOBODY) {
        never_joined = rank;
        tell_run(CHANNEL_NEVER_JOINED, (int)rank, NULL, 0);
    }
    return connection->stage;
}

static FILE *saving;

static void save_entry(const void *node, VISIT visit, int depth)
{
    (void)depth;
    const char *entry = *(char *const *)node;
    if (visit == postorder || visit == leaf)
        fwrite(entry, strlen(entry) + strlen(value_of(entry)) + 2, 1, saving);
}

void pmi_server_save(FILE *state)
{
    for (uint32_t rank = 0; rank < job.description.size; rank++)
        fputc(connections[rank].stage, state);
    fwrite(&world.entry_count, sizeof(world.entry_count), 1, state);
    saving = state;
    twalk(world.entries, save_entry);
}

/* In a move, it is open already. */
static void note_initialized(struct connection *connection)
{
    connection->stage = PMI_INITIALIZED;
    if (ev_is_active(&connection->reader))
        close_fd(&connection->rank_end);
}

int pmi_server_load(FILE *state, bool takes)
{
    for (uint32_t rank = 0; rank < job.description.size; rank++)
        if (fgetc(state) == PMI_INITIALIZED && takes)
            note_initialized(&connections[rank]);
    uint32_t count;
    if (fread(&count, sizeof(count), 1, state) != 1)
        return -EBADMSG;
    char *key = NULL, *value = NULL;
    size_t key_room = 0, value_room = 0;
    for (; count > 0 && getdelim(&key, &key_room, '\0', state) > 0 &&
           getdelim(&value, &value_room, '\0', state) > 0;
         count--)
        if (takes)
            put(key, value);
    free(key);
    free(value);
    return count == 0 ? 0 : -EBADMSG;
}
