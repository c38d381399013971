/* Rank 1 holds something that cannot be saved until the file "release" exists. The job ends when "stop" does.
 */
#include "tests/programs/native.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

static void hold(void)
{
    say("ready");
    wait_for_file("release");
}

static void hold_fd(int fd)
{
    CHECK(fd >= 0);
    hold();
    close(fd);
}

static void tcp_socket(void)
{
    hold_fd(socket(AF_INET, SOCK_STREAM, 0));
}

static void inotify(void)
{
    hold_fd(inotify_init());
}

static void named_pipe(void)
{
    mkfifo("fifo", 0600);
    hold_fd(open("fifo", O_RDWR));
}

static void device(void)
{
    hold_fd(open("/dev/ptmx", O_RDWR | O_NOCTTY));
}

static void thread_timer(void)
{
    timer_t timer;
    CHECK_EQUAL(timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer), 0);
    hold();
    timer_delete(timer);
}

static void system_v_memory(void)
{
    int id = shmget(IPC_PRIVATE, 4 * KIB, 0600);
    void *memory = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    hold();
    CHECK_EQUAL(shmdt(memory), 0);
}

static void child_process(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(pause());
    hold();
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

/* Both ranks run this one. */
static void memory_shared_by_ranks(void)
{
    int fd = open("common", O_RDWR | O_CREAT, 0600);
    CHECK_EQUAL(ftruncate(fd, 4 * KIB), 0);
    void *memory = mmap(NULL, 4 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    barrier();
    unlink("common");
    hold();
    munmap(memory, 4 * KIB);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(tcp_socket),    SCENARIO(inotify),
        SCENARIO(named_pipe),    SCENARIO(device),
        SCENARIO(thread_timer),  SCENARIO(system_v_memory),
        SCENARIO(child_process), SCENARIO(memory_shared_by_ranks),
    };
    const char *name = argv[argc > 1];
    join_job(0);
    if (rank == 1 || strcmp(name, "memory_shared_by_ranks") == 0)
        run_scenario(scenarios, LENGTH(scenarios), name);
    barrier();
    say("released");
    wait_for_file("stop");
    return 0;
}
