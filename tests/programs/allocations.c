/* What a program may expect of malloc and its family, under `belay run --heap-min 64K`. */
#include "tests/programs/check.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>

#define LARGE (64 * KIB)

static bool is_in_heap(const void *memory)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    bool found = false;
    for (char line[512], *end; maps && fgets(line, sizeof(line), maps);)
        found |= strtoull(line, &end, 16) <= (uintptr_t)memory &&
                 (uintptr_t)memory < strtoull(end + 1, NULL, 16) && strstr(line, "belay-heap");
    CHECK(maps && fclose(maps) == 0);
    return found;
}

static void large_ones_alone_are_in_the_heap(void)
{
    void *aligned = NULL;
    CHECK_EQUAL(posix_memalign(&aligned, MIB, LARGE), 0);
    void *large[] = {
        malloc(LARGE),        calloc(LARGE, 1), realloc(malloc(8), LARGE), aligned_alloc(4096, LARGE),
        memalign(256, LARGE), aligned};
    CHECK((uintptr_t)large[3] % 4096 == 0 && (uintptr_t)large[4] % 256 == 0 && (uintptr_t)aligned % MIB == 0);
    for (size_t i = 0; i < LENGTH(large); i++) {
        CHECK(is_in_heap(large[i]) && malloc_usable_size(large[i]) >= LARGE);
        free(large[i]);
    }
    void *small = malloc(LARGE - 1);
    CHECK(!is_in_heap(small));
    free(small);
    volatile size_t too_much = SIZE_MAX / 2;
    CHECK(!malloc(too_much) && !calloc(too_much, 4));
}

static void *shuffle(void *seed)
{
    struct {
        unsigned char *memory;
        size_t length;
    } blocks[20] = {0};
    for (uint64_t step = 0; step < 1500; step++) {
        uint64_t random = mix(step + (uintptr_t)seed * 1000003);
        size_t i = random % LENGTH(blocks),
               length = 1 + (random >> 16) % (step % 300 == 0 ? 80 * MIB : 4 * LARGE);
        size_t checked = length < 3000 ? length : 3000,
               kept = blocks[i].length < checked ? blocks[i].length : checked;
        if (random >> 8 & 1) {
            blocks[i].memory = realloc(blocks[i].memory, length);
            CHECK(is_filled(blocks[i].memory, kept, i));
        } else {
            free(blocks[i].memory);
            blocks[i].memory = allocate(length);
            CHECK(blocks[i].memory[0] == 0 && blocks[i].memory[checked / 2] == 0 &&
                  blocks[i].memory[length - 1] == 0);
        }
        blocks[i].memory[length - 1] = 1;
        fill(blocks[i].memory, checked, i);
        blocks[i].length = length;
    }
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free(blocks[i].memory);
    return NULL;
}

static void threads_keep_their_contents(void)
{
    pthread_t threads[4];
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, shuffle, (void *)i), 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
}

static void forked_child_has_its_own_copy(void)
{
    void *theirs = fill(allocate(MIB), MIB, 1), *ours = fill(allocate(MIB), MIB, 2);
    int written[2], status;
    CHECK_EQUAL(pipe(written), 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(written[0], &status, 1) == 1 && is_filled(ours, MIB, 2));
        theirs = realloc(fill(theirs, MIB, 3), 2 * MIB);
        free(ours);
        _exit(!is_filled(theirs, MIB, 3));
    }
    fill(ours, MIB, 4);
    CHECK(write(written[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(is_filled(theirs, MIB, 1) && is_filled(ours, MIB, 4));
    free(theirs);
    free(ours);
}

int main(void)
{
    large_ones_alone_are_in_the_heap();
    threads_keep_their_contents();
    forked_child_has_its_own_copy();
    say("passed");
    return 0;
}
