/* A deterministic simulation of whole jobs under `--recovery restart`. This process is the real `belay run`,
 * from rollback_run() down, with real manifests in a real directory. cluster.h has the other hosts, and
 * checks.h what must hold. Besides, each job must finish, and lose no host that has done nothing wrong.
 *
 *     simulation cost NODES                                      rounds and bytes of each step
 *     simulation faults NODES FAN-OUT FAULTS STORM-SIZE SEED     with `trace` for `faults`, it tells all
 */
#include "ckptd/files/site.h"
#include "tests/simulation/checks.h"
#include "tests/simulation/faults.h"
#include "tools/belay/cli.h"
#include "tools/belay/progress.h"
#include "tools/belay/recovery/leases.h"
#include "tools/belay/recovery/rollback.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define STORMS_IN_A_JOB 10
#define HOSTS_LOST_MOST 8 /* by one fault */
#define EVERY_MS 2000
#define HANG (1200 * SECOND) /* after the last fault */
#define SKEW_MOST (1000000 / LEASE_DRIFT_DIVISOR - 1)

static struct totals {
    struct fault_counts faults;
    uint64_t jobs, starts, commits, hosts_dropped, digest;
} * totals;

static struct launch launch;
static uint64_t lease_thread; /* counts its starts and ends */
static int64_t measured_from;

/* What would leave this process, or needs the images. The linker puts these in the real ones' place. */
// NOLINTBEGIN(bugprone-reserved-identifier)
int __wrap_inquiries_register(void), __wrap_pack_check(void), __wrap_verify_files(void);
int __wrap_pthread_create(void), __wrap_pthread_join(void);
bool __wrap_mirror_is_whole(void);
void __wrap_terminal_settle(void);
int __wrap_store_commit(const char *directory, const struct manifest *manifest, struct reason *why);
int __real_store_commit(const char *directory, const struct manifest *manifest, struct reason *why);

int __wrap_inquiries_register(void)
{
    return 0;
}

int __wrap_pack_check(void)
{
    return 0;
}

int __wrap_verify_files(void)
{
    return 0;
}

bool __wrap_mirror_is_whole(void)
{
    return true;
}

void __wrap_terminal_settle(void)
{
}

static void renew_leases(void *unused, uint64_t thread)
{
    if (thread != lease_thread)
        return;
    if (unused)
        leases_renew();
    events_add(NODE_TIMEOUT / LEASE_RENEWALS, (struct event){renew_leases, &launch, .value = thread});
}

int __wrap_pthread_create(void)
{
    renew_leases(NULL, ++lease_thread);
    totals->starts++;
    return 0;
}

int __wrap_pthread_join(void)
{
    lease_thread++;
    return 0;
}

int __wrap_store_commit(const char *directory, const struct manifest *manifest, struct reason *why)
{
    checks_before_commit(manifest);
    if (faults.commit_fails) {
        faults.commit_fails = false;
        return fail(why, -EIO, "the disk has failed");
    }
    REQUIRE(__real_store_commit(directory, manifest, why) == 0, "%s", why->text);
    checks_after_commit(manifest);
    totals->commits++;
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier)

static void on_message(const char *text)
{
    static const char replaced[] = " takes the place of n";
    const char *found = strstr(text, replaced);
    if (faults.is_verbose)
        printf("%.6f: %s", (double)events.now / SECOND, text);
    totals->hosts_dropped += found != NULL;
    REQUIRE(!found || cluster.machines[strtoul(found + strlen(replaced), NULL, 10)].is_at_fault,
            "a sound host is dropped: %s", text);
}

static void watch_for_hang(void *unused, uint64_t value)
{
    REQUIRE(events.now - faults.last_at < HANG, "the job hangs");
    events_add(HANG / 10, (struct event){watch_for_hang, unused, .value = value});
}

static void finish(void)
{
    for (uint32_t node = 0; node < cluster.job->layout->node_count; node++)
        ckptd_let_ranks_finish(cluster.job->nodes[node]);
}

static void finish_after_last_fault(void)
{
    if (faults.left == 0)
        finish();
}

static void begin_measuring(void)
{
    measured_from = events.now;
    cluster.login.bytes = 0;
    for (uint32_t i = 0; i < cluster.machine_count; i++)
        cluster.machines[i].bytes = 0;
}

static void print_cost(const char *step)
{
    uint64_t most = 0, most_of_leaves = 0;
    for (const struct machine *machine = cluster.machines; machine < cluster.machines + cluster.machine_count;
         machine++) {
        most = max_u64(most, machine->bytes);
        most_of_leaves =
            max_u64(most_of_leaves, machine->relay || machine == cluster.machines ? 0 : machine->bytes);
    }
    printf("%s: %ld rounds; bytes: %lu at belay run, %lu at the busiest node, %lu at an ordinary one\n", step,
           (events.now - measured_from) / MILLISECOND, cluster.login.bytes, most, most_of_leaves);
}

static void print_cost_of_start(void)
{
    print_cost(totals->commits == 0 ? "start" : "restart");
}

static void kill_or_finish(void)
{
    if (totals->commits == 1) {
        print_cost("checkpoint");
        ckptd_lose_rank(cluster.job->nodes[0]);
    } else {
        begin_measuring();
        finish();
    }
}

static void make_cluster(uint32_t count, uint32_t spares)
{
    static char *launcher[] = {"ssh", NULL};
    cluster.machine_count = count + spares;
    cluster.machines = or_exit(calloc(cluster.machine_count, sizeof(*cluster.machines)));
    struct host *hosts = or_exit(calloc(cluster.machine_count, sizeof(*hosts)));
    for (uint32_t i = 0; i < cluster.machine_count; i++) {
        cluster.machines[i] = (struct machine){.clock_offset = (int64_t)draw(86400 * SECOND),
                                               .skew = (int64_t)draw(2 * SKEW_MOST + 1) - SKEW_MOST};
        hosts[i] = (struct host){.slots = RANKS_EACH, .has_slots = true};
        snprintf(hosts[i].name, sizeof(hosts[i].name), "n%u", i);
    }
    launch.hosts = (struct hosts){hosts, count};
    launch.spares = (struct hosts){hosts + count, spares};
    launch.launcher = launcher;
    launch.launcher_name = launcher[0];
    launch.has_own_launcher = true;
}

/* It counts as rolled back once already, since a job's very first start is not tried again. */
static void run_job(uint32_t count)
{
    struct reason why;
    make_cluster(count, (uint32_t)faults.left * 2 * HOSTS_LOST_MOST);
    launch.manifest.job =
        (struct control_job){.id = 1, .size = count * RANKS_EACH, .epoch = 1, .name = "job"};
    launch.manifest.settings =
        (struct job_settings){.keep = 1, EVERY_MS, .recovery = RECOVERY_RESTART, .restarts_max = 1000000};
    memset(launch.manifest.arguments_checksum, '0', CHECKSUM_TEXT - 1);
    launch.lock = open("/dev/null", O_RDONLY | O_CLOEXEC);
    launch.node_timeout_ms = NODE_TIMEOUT_DEFAULT_MS;
    launch.recoveries = 1;
    REQUIRE(site_begin(launch.directory, &launch.site, &why) == 0, "%s", why.text);
    main_loop = or_exit(ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV));
    print_on_stderr = on_message;
    faults.hosts = &launch.hosts;
    faults.last_at = events.now;
    watch_for_hang(NULL, 0);
    int status = rollback_run(&launch, &(bool){false});
    REQUIRE(status == 0, "the job has ended with status %d: %s", status, start.outcome.why.text);
    for (uint32_t node = 0; node < count; node++)
        REQUIRE(cluster.job->nodes[node]->is_finishing, "the job has ended before node %u had finished",
                node);
    totals->jobs++;
    totals->digest = totals->digest * 31 + (uint64_t)events.now + events.dice;
}

static void measure(uint32_t count)
{
    events.is_lockstep = true;
    cluster =
        (struct cluster){.on_call = begin_measuring, begin_measuring, print_cost_of_start, kill_or_finish};
    run_job(count);
    print_cost("end");
}

static void endure(uint32_t count)
{
    cluster.on_saved = finish_after_last_fault;
    faults.hosts = &(struct hosts){NULL, count};
    faults_begin();
    run_job(count);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* Each job has a process and a directory of its own. */
static bool run_apart(void (*run)(uint32_t count), uint32_t count)
{
    copy_text(launch.directory, sizeof(launch.directory), "/dev/shm/belay-simulation-XXXXXX");
    REQUIRE(mkdtemp(launch.directory), "cannot make a directory in /dev/shm");
    pid_t child = fork();
    if (child == 0) {
        run(count);
        exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    nftw(launch.directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status == 0;
}

int main(int argc, char **argv)
{
    bool measures = argc == 3 && strcmp(argv[1], "cost") == 0;
    if (!measures && argc != 7) {
        fputs("Usage: simulation cost NODES\n  or:  simulation faults|trace NODES FAN-OUT FAULTS STORM-SIZE "
              "SEED\n",
              stderr);
        return EXIT_USAGE;
    }
    environ[0] = NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* A coordinator's tables are mostly unused, and take no memory if they are mapped afresh. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    totals = mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint32_t count = (uint32_t)strtoul(argv[2], NULL, 10);
    launch.fan_out = measures ? FAN_OUT_DEFAULT : (uint32_t)strtoul(argv[3], NULL, 10);
    if (measures)
        return !run_apart(measure, count);

    uint64_t wanted = strtoul(argv[4], NULL, 10);
    faults = (struct faults){.storm_most = strtoul(argv[5], NULL, 10),
                             &totals->faults,
                             .is_verbose = strcmp(argv[1], "trace") == 0};
    for (uint64_t seed = strtoul(argv[6], NULL, 10); totals->faults.total < wanted; seed++) {
        events.dice = XXH3_64bits(&seed, sizeof(seed));
        faults.left = min_u64(wanted - totals->faults.total, STORMS_IN_A_JOB * (faults.storm_most + 1) / 2);
        if (!run_apart(endure, count)) {
            printf("To see it again: simulation trace %u %u %lu %lu %lu\n", count, launch.fan_out,
                   faults.left, faults.storm_most, seed);
            return 1;
        }
    }
    faults_print(&totals->faults);
    printf("%lu faults in %lu jobs, with %lu starts, %lu commits and %lu hosts dropped; digest %016lx\n",
           totals->faults.total, totals->jobs, totals->starts, totals->commits, totals->hosts_dropped,
           totals->digest);
    return 0;
}
