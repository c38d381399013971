/* page_writers SEED [MIB]: changes a few parts of its memory at each step, by every kind of writer, and
 * checks all of them. With MIB, it also has so much that it rewrites at each step. It runs until the file
 * "stop" exists. */
#include "tests/programs/native.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PART (320 * KIB) /* so parts and the store's windows do not line up */
#define PARTS 24
#define PAGE_BYTES ((size_t)4096)
#define READ_WRITE (PROT_READ | PROT_WRITE)

enum place {
    PRIVATE,
    HEAP,
    WINDOW, /* in the heap too */
    PLACES,
};

static unsigned char *memory[PLACES];
static uint64_t versions[PLACES][PARTS]; /* 0 for zeros */
static unsigned char *spare;
static struct belay_target target;
static struct belay_counter counter;

struct change {
    unsigned part;
    uint64_t version;
};

static unsigned char *part_of(enum place place, struct change change)
{
    versions[place][change.part] = change.version;
    return memory[place] + change.part * PART;
}

/* Every page, so that a step is quick in the guest too. */
static unsigned char *stamp(unsigned char *part, uint64_t version)
{
    for (size_t at = 0; at < PART; at += PAGE_BYTES)
        *(uint64_t *)(part + at + at / PAGE_BYTES * 8) = version;
    return part;
}

static void check_all(void)
{
    for (enum place place = 0; place < PLACES; place++)
        for (size_t at = 0; at < PARTS * PART; at += PAGE_BYTES)
            CHECK_EQUAL(*(uint64_t *)(memory[place] + at + at % PART / PAGE_BYTES * 8),
                        versions[place][at / PART]);
}

static void by_stores(struct change change)
{
    stamp(part_of(change.version % 2, change), change.version);
}

static void by_the_kernel(struct change change)
{
    int fd = memfd_create("part", 0);
    CHECK_EQUAL(write(fd, stamp(spare, change.version), PART), PART);
    CHECK_EQUAL(pread(fd, part_of(change.version % 2, change), PART, 0), PART);
    close(fd);
}

static void by_a_disk(struct change change)
{
    char name[32];
    snprintf(name, sizeof(name), "direct-%u", rank);
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    CHECK_EQUAL(write(fd, stamp(spare, change.version), PART), PART);
    fcntl(fd, F_SETFL, O_DIRECT); /* where the file system has it */
    CHECK_EQUAL(pread(fd, part_of(PRIVATE, change), PART, 0), PART);
    close(fd);
}

/* A peer, the daemon or a NIC writes the heap through a mapping of its own. Half of it is left to the others.
 */
static void by_a_message(struct change change)
{
    enum place place = change.version % 2;
    change.part /= 1 + place;
    if (rank == change.version / 2 % 2)
        send_bytes(!rank, 1, stamp(spare, change.version), PART);
    else
        receive_bytes(!rank, 1, part_of(place, change), PART);
}

static void by_a_put(struct change change)
{
    target.offset = change.part * PART;
    part_of(WINDOW, change);
    OK(belay_put(endpoint, &target, stamp(spare, change.version), PART, &counter));
    OK(belay_counter_wait(endpoint, &counter, BELAY_FOREVER));
}

static void by_a_get(struct change change)
{
    target.offset = change.part * PART;
    struct change got = {change.part / 2, versions[WINDOW][change.part]};
    OK(belay_get(endpoint, &target, part_of(HEAP, got), PART, &counter));
    OK(belay_counter_wait(endpoint, &counter, BELAY_FOREVER));
}

/* Reading it afterwards brings pages back. */
static void by_discarding(struct change change)
{
    enum place place = change.version % 2;
    change.version = 0;
    CHECK_EQUAL(madvise(part_of(place, change), PART, place == HEAP ? MADV_REMOVE : MADV_DONTNEED), 0);
}

static void by_freeing_lazily(struct change change)
{
    CHECK_EQUAL(madvise(part_of(PRIVATE, change), PART, MADV_FREE), 0);
    stamp(part_of(PRIVATE, change), change.version);
}

static void by_mapping_anew(struct change change)
{
    change.version = 0;
    CHECK(mmap(part_of(PRIVATE, change), PART, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
          MAP_FAILED);
}

static void *move(void *from, void *to, size_t length)
{
    CHECK(mremap(from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
    return to;
}

/* Two large mappings swap places, with pages that nobody has written since they were protected. */
static void by_moving(struct change change)
{
    static unsigned char *blocks;
    static uint64_t seeds[2];
    size_t length = 5 * MIB, stride = 6 * MIB;
    if (!blocks)
        blocks = mmap(NULL, 3 * stride, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < 2 && seeds[1] == 0; i++) {
        CHECK_EQUAL(mprotect(blocks + i * stride, length, READ_WRITE), 0);
        stamp(blocks + i * stride, seeds[i] = change.version + i);
    }
    move(blocks, blocks + 2 * stride, length);
    move(blocks + stride, blocks, length);
    move(blocks + 2 * stride, blocks + stride, length);
    CHECK(mmap(blocks + 2 * stride, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
          MAP_FAILED);
    uint64_t first = seeds[0];
    CHECK_EQUAL(*(uint64_t *)blocks, seeds[0] = seeds[1]);
    CHECK_EQUAL(*(uint64_t *)(blocks + stride), seeds[1] = first);
}

static void behind_a_change_of_protection(struct change change)
{
    CHECK_EQUAL(mprotect(memory[PRIVATE], PARTS * PART, PROT_READ), 0);
    CHECK_EQUAL(mprotect(memory[PRIVATE], PARTS * PART, READ_WRITE), 0);
    stamp(part_of(PRIVATE, change), change.version);
}

static void after_a_fork(struct change change)
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    stamp(part_of(PRIVATE, change), change.version);
    CHECK_EQUAL(waitpid(child, NULL, 0), child);
}

int main(int argc, char **argv)
{
    static void (*const writers[])(struct change) = {by_stores,
                                                     by_the_kernel,
                                                     by_a_disk,
                                                     by_a_message,
                                                     by_a_message,
                                                     by_a_put,
                                                     by_a_get,
                                                     by_discarding,
                                                     by_discarding,
                                                     by_freeing_lazily,
                                                     by_mapping_anew,
                                                     by_moving,
                                                     behind_a_change_of_protection,
                                                     after_a_fork};
    CHECK(argc >= 2);
    join_job(0);
    CHECK_EQUAL(size, 2);
    memory[PRIVATE] = mmap(NULL, PARTS * PART, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (enum place place = HEAP; place < PLACES; place++)
        memory[place] =
            (unsigned char *)(((uintptr_t)allocate_in(true, PARTS * PART + PAGE_BYTES) + PAGE_BYTES - 1) &
                              -PAGE_BYTES);
    spare = allocate_in(true, PART);
    size_t busy_bytes = argc > 2 ? strtoul(argv[2], NULL, 10) * MIB : 0;
    uint64_t *busy = calloc(busy_bytes + 1, 1), dice = strtoul(argv[1], NULL, 10);
    belay_key_t key;
    OK(belay_register(endpoint, memory[WINDOW], PARTS * PART, BELAY_READ | BELAY_WRITE, &key));
    target.peer = belay_addr(!rank, 0);
    send_bytes(!rank, 2, &key, sizeof(key));
    receive_bytes(!rank, 2, &target.key, sizeof(key));
    bool stops = false;
    for (uint64_t step = 1; !stops; step++) {
        dice = mix(dice + step);
        writers[dice % LENGTH(writers)]((struct change){(unsigned)(dice >> 16) % PARTS, dice >> 24 | 4});
        for (size_t at = 0; at < busy_bytes / 8; at += PAGE_BYTES / 8) {
            CHECK_EQUAL(busy[at], step == 1 ? 0 : mix(at + step - 1));
            busy[at] = mix(at + step);
        }
        barrier();
        check_all();
        stops = file_exists("stop");
        share_from_rank_0(&stops, sizeof(stops));
        if (rank == 0)
            say("step");
        usleep(4000);
    }
    free(busy);
    OK(belay_close(endpoint, BELAY_FOREVER));
    say("passed");
    return 0;
}
