/* Dynamic processes. Each scenario checks its own results. The spawned processes run this program too, with
 * the name of their part. */
#include "tests/programs/check.h"

#include <mpi.h>
#include <sched.h>
#include <signal.h>

#define WORLD MPI_COMM_WORLD
#define LARGE (200 * KIB)

static int rank, size;
static char *program;
static MPI_Comm parent;

static MPI_Comm spawn(char *part, int count, MPI_Comm comm)
{
    MPI_Comm children;
    int members;
    MPI_Comm_size(comm, &members);
    MPI_Comm_spawn(program, (char *[]){part, NULL}, count, MPI_INFO_NULL, members - 1, comm, &children,
                   MPI_ERRCODES_IGNORE);
    return children;
}

static long sum_of(long value, MPI_Comm comm)
{
    long sum;
    MPI_Allreduce(&value, &sum, 1, MPI_LONG, MPI_SUM, comm);
    return sum;
}

static void visitor(void)
{
    sum_of(10 + rank, parent);
    MPI_Comm_disconnect(&parent);
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL);
}

static void have_visitors(int count, MPI_Comm comm)
{
    MPI_Comm visitors = spawn("visitor", count, comm);
    CHECK_EQUAL(sum_of(0, visitors), count == 1 ? 10 : 21);
    MPI_Comm_disconnect(&visitors);
}

/* Parents and workers as one communicator, with a large message always on its way. */
static void work_together(MPI_Comm link, bool is_worker)
{
    MPI_Comm all;
    MPI_Win window;
    MPI_Request requests[2];
    int place, count;
    long *total, goes_on = 1;
    char *out = allocate(LARGE), *in = allocate(LARGE);
    MPI_Intercomm_merge(link, is_worker, &all);
    MPI_Comm_rank(all, &place);
    MPI_Comm_size(all, &count);
    MPI_Win_allocate(sizeof(*total), sizeof(*total), MPI_INFO_NULL, all, &total, &window);
    *total = 0;
    for (long step = 1; goes_on; step++) {
        MPI_Irecv(in, LARGE, MPI_BYTE, (place + count - 1) % count, 0, all, &requests[0]);
        MPI_Isend(fill(out, LARGE, (uint64_t)(step + place)), LARGE, MPI_BYTE, (place + 1) % count, 0, all,
                  &requests[1]);
        if (step % 16 == 0 && is_worker == (step % 48 == 0))
            have_visitors(1 + (int)(step % 32 / 16), WORLD);
        MPI_Win_fence(0, window);
        MPI_Accumulate(&step, 1, MPI_LONG, count - 1 - place, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_fence(0, window);
        CHECK_EQUAL(*total, step * (step + 1) / 2);
        MPI_Waitall(2, requests, (MPI_Status[2]){0});
        CHECK(is_filled(in, LARGE, (uint64_t)(step + (place + count - 1) % count)));
        FILE *diary = place == count - 1 ? fopen("diary", "a") : NULL;
        CHECK(place < count - 1 || (diary && fprintf(diary, "%ld\n", step) > 0 && fclose(diary) == 0));
        if (place == 0)
            printf("step %ld\n", step), fflush(stdout), usleep(5000);
        goes_on = sum_of(place == 0 && !file_exists("stop"), all);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&link);
    free(out), free(in);
}

static void worker(void)
{
    work_together(parent, true);
}

static void team(void)
{
    work_together(spawn("worker", 2, WORLD), false);
}

static void reporter(void)
{
    int *number, is_set;
    char directory[256], name[MPI_MAX_OBJECT_NAME];
    cpu_set_t cpus;
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &is_set);
    MPI_Comm_get_name(parent, name, &is_set);
    CHECK(sched_getaffinity(0, sizeof(cpus), &cpus) == 0);
    printf("%d of %d: program %d in %s on %d CPUs, %s\n", rank, size, *number,
           basename(getcwd(directory, sizeof(directory))), CPU_COUNT(&cpus), name);
    fflush(stdout);
}

static void several(void)
{
    MPI_Comm children;
    MPI_Info elsewhere;
    int errors[] = {-1, -1, -1};
    MPI_Info_create(&elsewhere);
    MPI_Info_set(elsewhere, "wdir", "/usr");
    char *arguments[] = {"reporter", NULL};
    MPI_Comm_spawn_multiple(2, (char *[]){program, program}, (char **[]){arguments, arguments}, (int[]){1, 2},
                            (MPI_Info[]){MPI_INFO_NULL, elsewhere}, 0, WORLD, &children, errors);
    CHECK(errors[0] == MPI_SUCCESS && errors[2] == MPI_SUCCESS);
}

static void straggler(void)
{
    MPI_Comm_disconnect(&parent);
    wait_for_file("stop");
    say("straggled");
}

static void leaves_first(void)
{
    MPI_Comm child = spawn("straggler", 1, WORLD);
    MPI_Comm_disconnect(&child);
}

static void wait_to_leave(void)
{
    say("ready");
    wait_for_file("leave");
}

static ssize_t wait_in_flush(void *unused, const char *bytes, size_t length)
{
    (void)unused, (void)bytes;
    wait_to_leave();
    return (ssize_t)length;
}

/* It takes long to store, and runs no destructor once it may leave: exit() flushes streams after those. */
static void leaver(void)
{
    static void *volatile ballast;
    ballast = fill(allocate(512 * MIB), 512 * MIB, 0);
    MPI_Comm_disconnect(&parent);
    MPI_Finalize();
    if (getenv("IN_EXIT")) {
        fputc(0, fopencookie(ballast, "w", (cookie_io_functions_t){.write = wait_in_flush}));
        exit(0);
    }
    wait_to_leave();
    _exit(0);
}

static void left_behind(void)
{
    MPI_Comm child = spawn("leaver", 1, WORLD);
    MPI_Comm_disconnect(&child);
    wait_for_file("stop");
}

/* One child waits in MPI_Finalize for the other. */
static void laggard(void)
{
    MPI_Comm_disconnect(&parent);
    say("ready");
    if (rank == 1)
        wait_for_file("stop");
}

static void finalizing(void)
{
    MPI_Comm children = spawn("laggard", 2, WORLD);
    MPI_Comm_disconnect(&children);
    wait_for_file("stop");
}

static void fails(void)
{
    if (getenv("ABORTS"))
        MPI_Abort(WORLD, 7);
    exit(getenv("EXITS") ? 9 : 0);
}

static void failing(void)
{
    sum_of(0, spawn("fails", 1, WORLD));
}

static void refusals(void)
{
    MPI_Comm other;
    int errors[2], class;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Comm_spawn("absent", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &other, errors),
                    &class);
    CHECK(class == MPI_ERR_SPAWN && errors[1] == MPI_ERR_SPAWN && other == MPI_COMM_NULL);
    CHECK(MPI_Comm_spawn(program, MPI_ARGV_NULL, 1025, MPI_INFO_NULL, 0, WORLD, &other,
                         MPI_ERRCODES_IGNORE) != MPI_SUCCESS);
    CHECK(MPI_Comm_connect("no port", MPI_INFO_NULL, 0, WORLD, &other) != MPI_SUCCESS);
    CHECK(MPI_Publish_name("name", MPI_INFO_NULL, "port") != MPI_SUCCESS);
    have_visitors(1, WORLD);
}

/* Rank 0 is in MPI_Comm_accept until there is a file "stop". */
static void ports(void)
{
    MPI_Comm half, link;
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm_split(WORLD, rank > 0, 0, &half);
    if (rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof(port), MPI_CHAR, 0, WORLD);
    say("ready");
    if (rank > 0)
        wait_for_file("stop");
    (rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, half, &link);
    CHECK_EQUAL(sum_of(1, link), rank == 0 ? size - 1 : 1);
    MPI_Comm_disconnect(&link);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(team),     SCENARIO(worker),       SCENARIO(visitor),    SCENARIO(several),
        SCENARIO(reporter), SCENARIO(leaves_first), SCENARIO(straggler),  SCENARIO(finalizing),
        SCENARIO(laggard),  SCENARIO(failing),      SCENARIO(fails),      SCENARIO(refusals),
        SCENARIO(ports),    SCENARIO(leaver),       SCENARIO(left_behind)};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Comm_get_parent(&parent);
    bool is_spawned = parent != MPI_COMM_NULL;
    program = argv[0];
    run_scenario(scenarios, LENGTH(scenarios), argv[argc > 1]);
    MPI_Finalize();
    if (!is_spawned)
        say("passed");
    return 0;
}
