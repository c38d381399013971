#include "ckptd/streams/pmi_server.h"

#include "ckptd/files/base/map.h"
#include "ckptd/job.h"
#include "ckptd/ranks/environment.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/spawned.h"
#include "ckptd/streams/pmi_keys.h"
#include "proto/base/io.h"
#include "proto/launch/mpis.h"

#include <errno.h>
#include <fcntl.h>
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
    char *wanted_key;          /* whose page it waits for, or NULL */
    struct pmi_reader requests;
};

static struct connection *connections; /* from the first rank on */
static uint8_t *stages;                /* of other nodes' ranks, for the first node's checkpoint; by rank */
static bool has_stages;
static uint32_t in_barrier, barriers_passed;
static bool is_awaiting_others;
static uint32_t never_joined = NOBODY; /* a rank that exited without MPI_Init */

static struct connection *connection_of(uint32_t rank)
{
    return &connections[rank - job.first_rank];
}

static uint32_t rank_of(const struct connection *connection)
{
    return job.first_rank + (uint32_t)(connection - connections);
}

void pmi_server_init(void)
{
    connections = must_allocate(job.end_rank - job.first_rank, sizeof(*connections));
    stages = must_allocate(job.description.size, 1);
    pmi_world.size = job.description.size;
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
    pmi_keys_send_news();
    is_awaiting_others = true;
}

static void leave_barrier(void)
{
    is_awaiting_others = false;
    barriers_passed++;
    if (job.first_rank == 0)
        memset(stages, PMI_INITIALIZED, job.description.size);
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
        if (connection_of(rank)->barriers_asked == barriers_passed)
            answer(connection_of(rank), "barrier_out");
}

static void forget_question(struct connection *connection)
{
    free(connection->wanted_key);
    connection->wanted_key = NULL;
}

static void answer_if_possible(struct connection *connection)
{
    if (!connection->wanted_key || !pmi_keys_have(connection->wanted_key))
        return;
    pmi_world_answer_get(&pmi_world, connection->reader.fd, connection->wanted_key);
    forget_question(connection);
}

/* In a move, it is open already. */
static void take_stage(uint32_t rank, uint8_t stage)
{
    if (stage != PMI_INITIALIZED)
        return;
    stages[rank] = stage;
    if (rank < job.first_rank || rank >= job.end_rank)
        return;
    connection_of(rank)->stage = stage;
    if (ev_is_active(&connection_of(rank)->reader))
        close_fd(&connection_of(rank)->rank_end);
}

void pmi_server_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_NEVER_JOINED) {
        never_joined = (uint32_t)frame->value;
        pmi_server_check_barrier();
    } else if (frame->type == CHANNEL_BARRIER) {
        leave_barrier();
    } else if (frame->type == CHANNEL_STAGES) {
        for (uint32_t i = 0; i < min_u64(frame->length, job.end_rank - job.first_rank); i++)
            take_stage(job.first_rank + i, (uint8_t)frame->body[i]);
        has_stages = true;
    } else {
        pmi_keys_on_run(frame);
        for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
            answer_if_possible(connection_of(rank));
    }
}

bool pmi_server_has_stages(void)
{
    return has_stages;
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
    uint32_t rank = rank_of(connection);
    const char *command = pmi_word(line, "cmd");
    if (strcmp(command, "put") == 0)
        pmi_keys_note_put(pmi_word(line, "key"), pmi_word(line, "value"));
    if (strcmp(command, "get") == 0 && !pmi_keys_have(pmi_word(line, "key"))) {
        forget_question(connection);
        connection->wanted_key = checked(strdup(pmi_word(line, "key")));
        return;
    }
    if (pmi_world_serve(&pmi_world, connection->reader.fd, line,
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
        ranks_fail(1, "rank %u sent a PMI request of over %d bytes", rank_of(connection), PMI_LINE_MAX);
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
    pmi_world.universe = environment_universe_size();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(why, "cannot open a socket for PMI");
    connection_of(rank)->rank_end =
        connection_of(rank)->stage == PMI_UNUSED ? fcntl(ends[1], F_DUPFD_CLOEXEC, 0) : -1;
    ev_io_init(&connection_of(rank)->reader, on_readable, ends[0], EV_READ);
    ev_io_start(EV_DEFAULT, &connection_of(rank)->reader);
    return ends[1];
}

int pmi_server_copy_unused(uint32_t rank)
{
    return fcntl(connection_of(rank)->rank_end, F_DUPFD_CLOEXEC, 0);
}

void pmi_server_expect_successor(uint32_t rank, bool from_image)
{
    struct connection *connection = connection_of(rank);
    ev_io_stop(EV_DEFAULT, &connection->reader);
    close(connection->reader.fd);
    close_fd(&connection->rank_end);
    connection->requests.used = 0;
    forget_question(connection);
    connection->stage = from_image ? connection->stage : PMI_UNUSED;
    connection->barriers_asked = from_image ? barriers_passed : 0;
}

enum pmi_stage pmi_server_rank_exited(uint32_t rank)
{
    struct connection *connection = connection_of(rank);
    read_requests(connection);
    if (connection->stage == PMI_UNUSED && never_joined == NOBODY) {
        never_joined = rank;
        tell_run(CHANNEL_NEVER_JOINED, (int)rank, NULL, 0);
    }
    return connection->stage;
}

static void write_stages(FILE *stream)
{
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
        stages[rank] = (uint8_t)connection_of(rank)->stage;
    fwrite(stages, job.description.size, 1, stream);
}

void pmi_server_save(FILE *state)
{
    write_stages(state);
    fwrite(&pmi_world.entry_count, sizeof(pmi_world.entry_count), 1, state);
    pmi_keys_write(state);
}

int pmi_server_load(FILE *state, bool takes)
{
    for (uint32_t rank = 0; rank < job.description.size; rank++) {
        int stage = fgetc(state);
        if (takes)
            take_stage(rank, (uint8_t)stage);
    }
    uint32_t count;
    return fread(&count, sizeof(count), 1, state) == 1 && pmi_keys_read(state, count, takes) ? 0 : -EBADMSG;
}

void pmi_server_tell_state(void)
{
    char *bytes;
    size_t length;
    FILE *state = must_open_memory(&bytes, &length);
    write_stages(state);
    pmi_keys_write(state);
    checked(fclose(state) == 0 ? bytes : NULL);
    tell_run(CHANNEL_PMI_STATE, 0, bytes, length);
    free(bytes);
}
