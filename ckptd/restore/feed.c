#include "ckptd/restore/feed.h"

#include "ckptd/restore/preflight.h"
#include "ckptd/restore/program_copy.h"
#include "ckptd/store/pack_reader.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"

#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREADS_MAX 16
/* The pipe takes the ring's pages themselves. By the time that one is used again, more than the pipe holds
 * has followed it. */
#define RING_BYTES (WIDE_PIPE_BYTES + 2 * CHUNK_BYTES_MAX)
#define LOOK_EVERY (200 * MICROSECOND)

static struct {
    const struct recipes *recipes;
    const struct homes *homes;
    int *pipes; /* one for each recipe */
    pthread_t threads[THREADS_MAX];
    uint32_t thread_count;
    _Atomic uint32_t next, threads_left;
    _Atomic uint64_t done, mended;
    uint64_t total;
    _Atomic bool has_failed;
    _Atomic int error; /* stored after `why` */
    struct reason why;
} feed;

static ev_async ended;

struct feeder {
    struct pack_reader *reader;
    int pipe;
    bool is_cut_off; /* the restorer has gone */
    unsigned char *ring;
    size_t ring_used;
};

int feed_init(const struct recipes *recipes, const struct homes *homes, struct reason *why)
{
    feed = (__typeof__(feed)){recipes, .homes = homes};
    struct recipe_entry entry;
    RECIPES_FOR_EACH (recipe, recipes)
        for (uint64_t cursor = 0; recipe_next(recipe, &cursor, &entry);)
            feed.total += entry.record.type == IMAGE_CHUNK ? entry.chunk.bytes : 0;
    feed.pipes = calloc(recipes->count, sizeof(*feed.pipes));
    return feed.pipes ? 0 : fail(why, -ENOMEM, "out of memory");
}

const struct recipes *feed_recipes(void)
{
    return feed.recipes;
}

int feed_open(size_t index, struct reason *why)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(why, "cannot make a pipe for the image of rank %u", feed.recipes->list[index].rank);
    widen_pipe(ends[1], feed.recipes->count);
    feed.pipes[index] = ends[1];
    return ends[0];
}

static void put(struct feeder *feeder, const void *bytes, size_t length)
{
    feeder->is_cut_off = feeder->is_cut_off || write_fully(feeder->pipe, bytes, length) < 0;
}

static void put_record(struct feeder *feeder, const struct image_record *record, const void *payload)
{
    put(feeder, record, sizeof(*record));
    put(feeder, payload, round_up(record->payload_bytes, 8));
}

static void put_pages(struct feeder *feeder, uint64_t address, struct iovec pages)
{
    put(feeder, &(struct image_record){IMAGE_DATA, 0, address, pages.iov_len, pages.iov_len},
        sizeof(struct image_record));
    while (pages.iov_len > 0 && !feeder->is_cut_off) {
        ssize_t taken = TEMP_FAILURE_RETRY(vmsplice(feeder->pipe, &pages, 1, 0));
        feeder->is_cut_off = taken < 0;
        pages = (struct iovec){(char *)pages.iov_base + taken, pages.iov_len - (size_t)taken};
    }
}

static int put_chunk(struct feeder *feeder, const struct recipe_entry *entry, struct reason *why)
{
    if (feeder->ring_used + entry->chunk.bytes > RING_BYTES)
        feeder->ring_used = 0;
    int error = pack_reader_get(feeder->reader, &entry->chunk, feeder->ring + feeder->ring_used, why);
    feed.mended += feeder->reader->has_mended;
    uint64_t mask = entry->record.length;
    for (unsigned first = 0, end; error == 0 && first < CHUNK_PAGES; first = end + 1) {
        for (end = first; end < CHUNK_PAGES && mask >> end & 1;)
            end++;
        struct iovec pages = {feeder->ring + feeder->ring_used, (end - first) * PAGE_BYTES};
        if (end > first)
            put_pages(feeder, entry->record.address + first * PAGE_BYTES, pages);
        feeder->ring_used += pages.iov_len;
    }
    feed.done += entry->chunk.bytes;
    return error;
}

static void put_head(struct feeder *feeder, const struct prologue *prologue)
{
    uint32_t flags = restore_has_own_vdso(prologue) ? 0 : AREA_FOREIGN;
    put_record(feeder, &(struct image_record){IMAGE_HEADER, .payload_bytes = sizeof(prologue->header)},
               &prologue->header);
    struct prologue_entry entry;
    for (uint64_t cursor = 0; prologue_next(prologue, &cursor, &entry);) {
        entry.record.flags = flags;
        if (entry.record.type == IMAGE_KERNEL_AREA)
            put_record(feeder, &entry.record, entry.bytes);
    }
}

/* In a copy of the job's directory, it must not map the original's file. */
static void put_region(struct feeder *feeder, const struct recipe_entry *entry)
{
    struct {
        struct image_backing backing;
        char path[PATH_MAX + 8];
    } moved = {0};
    struct image_record record = entry->record;
    const char *path = (const char *)entry->payload + sizeof(moved.backing);
    if (record.payload_bytes <= sizeof(moved.backing) || entry->payload[record.payload_bytes - 1] != '\0') {
        put_record(feeder, &record, entry->payload);
        return;
    }
    memcpy(&moved.backing, entry->payload, sizeof(moved.backing));
    if (homes_translate(feed.homes, path, moved.path) == path)
        copy_text(moved.path, PATH_MAX, path);
    if (record.flags & REGION_OF_PROGRAM)
        program_copy_find(moved.path, &moved.backing);
    record.payload_bytes = sizeof(moved.backing) + strlen(moved.path) + 1;
    put_record(feeder, &record, &moved);
}

bool feed_put(size_t index, const void *bytes, size_t length)
{
    return write_fully(feed.pipes[index], bytes, length) == 0;
}

bool feed_put_region(size_t index, const struct recipe_entry *entry)
{
    struct feeder feeder = {.pipe = feed.pipes[index]};
    put_region(&feeder, entry);
    return !feeder.is_cut_off;
}

void feed_go_on_with(const struct recipes *recipes)
{
    feed.recipes = recipes;
}

/* The restorer reads a record only when it has dealt with the last. */
static void await_loading(struct feeder *feeder)
{
    put_record(feeder, &(struct image_record){.type = IMAGE_LOADED}, NULL);
    for (int waiting; !feeder->is_cut_off && ioctl(feeder->pipe, FIONREAD, &waiting) == 0 && waiting > 0;)
        feeder->is_cut_off =
            ppoll(&(struct pollfd){.fd = feeder->pipe}, 1, &(struct timespec){0, LOOK_EVERY}, NULL) == 1;
}

static int put_image(struct feeder *feeder, const struct recipe *recipe, struct reason *why)
{
    put_head(feeder, &recipe->prologue);
    struct recipe_entry entry, later;
    unsigned expected = 0;
    int error = 0;
    for (uint64_t cursor = 0, ahead = 0;
         error == 0 && !feed.has_failed && !feeder->is_cut_off && recipe_next(recipe, &cursor, &entry);) {
        while (expected < READS_AHEAD && recipe_next(recipe, &ahead, &later)) {
            if (later.record.type == IMAGE_CHUNK) {
                pack_reader_expect(feeder->reader, &later.chunk);
                expected++;
            }
        }
        if (entry.record.type == IMAGE_CHUNK) {
            error = put_chunk(feeder, &entry, why);
            expected--;
        } else {
            put_region(feeder, &entry);
        }
    }
    if (error == 0 && !feed.has_failed)
        await_loading(feeder);
    return error;
}

static void *feed_ranks(void *unused)
{
    const struct recipes *recipes = feed.recipes;
    struct pack_reader *reader = pack_reader_new(recipes->directory);
    struct reason why;
    int error = 0;
    for (uint32_t index; error == 0 && (index = feed.next++) < recipes->count;) {
        const struct recipe *recipe = &recipes->list[index];
        /* A ring for each, since the last pipe may still hold pages of the last. */
        void *ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct feeder feeder = {reader, feed.pipes[index], .ring = ring};
        error = reader && ring != MAP_FAILED ? put_image(&feeder, recipe, &why)
                                             : fail(&why, -ENOMEM, "out of memory");
        if (error == 0 && feeder.is_cut_off)
            error = fail(&why, recipe == recipes_of(recipes, recipe->rank) ? -ECHILD : -EPIPE,
                         "a process of rank %u has died while it was being loaded", recipe->rank);
        munmap(ring, RING_BYTES);
    }
    pack_reader_free(reader);
    if (error < 0 && !atomic_exchange(&feed.has_failed, true))
        feed.error = fail(&feed.why, error, "%s", why.text);
    feed.threads_left -= !feed.has_failed;
    ev_async_send(EV_DEFAULT_UC, &ended);
    return unused;
}

static void on_ended(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

int feed_start(struct reason *why)
{
    ev_set_cb(&ended, on_ended);
    ev_async_start(EV_DEFAULT, &ended);
    uint32_t count = (uint32_t)min_u64(feed.recipes->count, THREADS_MAX);
    feed.threads_left = count;
    for (; feed.thread_count < count; feed.thread_count++) {
        int error = pthread_create(&feed.threads[feed.thread_count], NULL, feed_ranks, NULL);
        if (error != 0)
            return fail(why, -error, "cannot start a thread to load an image: %s", errno_text(error));
    }
    return 0;
}

int feed_result(struct feed_progress *progress, struct reason *why)
{
    *progress = (struct feed_progress){feed.done, feed.total, feed.mended};
    return feed.error < 0 ? fail(why, feed.error, "%s", feed.why.text) : feed.threads_left > 0;
}

void feed_release(uint32_t flags)
{
    for (uint32_t i = 0; i < feed.thread_count; i++)
        pthread_join(feed.threads[i], NULL);
    for (uint32_t i = 0; i < feed.recipes->count; i++) {
        write_fully(feed.pipes[i], &(struct image_record){IMAGE_END, .flags = flags},
                    sizeof(struct image_record));
        close(feed.pipes[i]);
    }
    free(feed.pipes);
}
