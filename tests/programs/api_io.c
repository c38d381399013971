/* libbelay-io, used directly. Each rank prints "passed".
 *
 *     api_io SCENARIO [SEED]
 */
#include "tests/programs/file_cases.h"
#include "tests/programs/native.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define GIB ((int64_t)1 << 30)
#define STRIPE (64 * KIB)
#define PIECE 128
#define UNTOUCHED 0xee

static struct belay_group *world;
static uint64_t seed;
static void (*on_write)(int fd, int64_t position, size_t length);

/* The library's writes come through here. */
__attribute__((visibility("default"))) ssize_t pwritev(int fd, const struct iovec *iovec, int count,
                                                       off_t offset)
{
    if (on_write)
        on_write(fd, offset, iovec->iov_len);
    return syscall(SYS_pwritev, fd, iovec, count, offset, 0);
}

static void meet(void)
{
    OK(belay_collective_run(world, &(struct belay_collective){.kind = BELAY_BARRIER}));
}

static struct belay_file *create(const char *path, struct belay_file_hints hints)
{
    struct belay_file *file;
    OK(belay_file_open(world, path, O_RDWR | O_CREAT | O_TRUNC, 0666, &hints, &file));
    return file;
}

static struct belay_file_counts counts_of(const struct belay_file *file)
{
    struct belay_file_counts counts;
    OK(belay_file_counts(file, &counts));
    return counts;
}

static void interleave(struct belay_file *file, uint64_t piece)
{
    static struct belay_shape *shape;
    belay_shape_free(shape);
    OK(belay_shape_strided(piece, (int64_t)(piece * size), &shape));
    belay_file_set_view(file, (int64_t)(piece * rank), shape);
}

static struct belay_file_access filled(size_t length)
{
    return (struct belay_file_access){.length = length, .memory = fill(allocate(length), length, rank)};
}

static void write_and_read_back(struct belay_file *file, size_t length)
{
    struct belay_file_access access = filled(length);
    size_t count;
    OK(belay_file_write_all(file, &access, &count));
    CHECK_EQUAL(count, length);
    memset(access.memory, 0, length);
    OK(belay_file_read_all(file, &access, &count));
    CHECK(count == length && is_filled(access.memory, length, rank));
    free(access.memory);
}

/* Random views ----------------------------------------------------------------------------------------------
 */

struct part {
    struct belay_shape *view, *memory_shape;
    int64_t displacement;
    struct belay_file_access access;
    struct pieces in_file, in_memory;
};

static void part_draw(struct part *part, uint64_t dice, int64_t base, bool is_read)
{
    static struct shape_case view, memory;
    static const uint64_t units[] = {1, 8, 100, 4096};
    uint64_t unit = units[draw(&dice, LENGTH(units))];
    shape_case_draw(&view, &dice, unit, draw(&dice, is_read ? 3 : 8) == 0);
    shape_case_draw(&memory, &dice, units[draw(&dice, LENGTH(units))], false);
    if (draw(&dice, 2))
        memory = (struct shape_case){{{.count = 1, .length = MIB}}, 1, MIB, MIB};
    *part = (struct part){.displacement = base + (int64_t)(draw(&dice, 2) * draw(&dice, 300 * KIB))};
    OK(belay_shape_runs(view.runs, view.count, view.extent, &part->view));
    OK(belay_shape_runs(memory.runs, memory.count, memory.extent, &part->memory_shape));
    struct belay_file_access *access = &part->access;
    access->position = draw(&dice, 2) * draw(&dice, 2 * view.size);
    access->length = draw(&dice, 4) == 0 ? 0 : draw(&dice, unit < 100 ? 4000 * unit : 200 * KIB);
    access->memory_shape = part->memory_shape;
    part->in_file = shape_case_expand(&view, part->displacement, access->position, access->length);
    part->in_memory = shape_case_expand(&memory, 0, 0, access->length);
}

static void part_free(struct part *part)
{
    belay_shape_free(part->view), belay_shape_free(part->memory_shape);
    free(part->in_file.list), free(part->in_memory.list), free(part->access.memory);
}

/* The part's memory, holding this stream. */
static unsigned char *scatter(const struct part *part, const unsigned char *stream)
{
    size_t length = (size_t)pieces_end(part->in_memory);
    unsigned char *memory = memset(allocate(length), UNTOUCHED, length);
    for (size_t i = 0; stream && i < part->in_memory.count; stream += part->in_memory.list[i++].length)
        memcpy(memory + part->in_memory.list[i].offset, stream, part->in_memory.list[i].length);
    return memory;
}

/* A byte's value comes from its place in the file, so that writers that overlap agree. */
static unsigned char *stream_to_write(const struct part *part)
{
    unsigned char *stream = allocate(part->access.length), *next = stream;
    for (size_t i = 0; i < part->in_file.count; i++)
        for (uint64_t at = 0; at < part->in_file.list[i].length; at++)
            *next++ = (unsigned char)(mix((uint64_t)part->in_file.list[i].offset + at) >> 40);
    return stream;
}

static size_t carry_out(struct belay_file *file, const struct part *part, bool is_write, bool waits)
{
    belay_file_set_view(file, part->displacement, part->view);
    struct belay_request request = {0};
    if (waits) {
        OK((is_write ? belay_file_write_all : belay_file_read_all)(file, &part->access,
                                                                   &request.status.length));
    } else {
        OK((is_write ? belay_file_start_write_all : belay_file_start_read_all)(file, &part->access, 0,
                                                                               &request));
        OK(belay_wait(&request, BELAY_FOREVER));
    }
    return request.status.length;
}

static void write_serially(int fd, uint64_t dice, int64_t base)
{
    for (uint32_t member = 0; member < size; member++) {
        struct part part;
        part_draw(&part, mix(dice + member), base, false);
        unsigned char *stream = stream_to_write(&part), *next = stream;
        for (const struct belay_piece *piece = part.in_file.list; next < stream + part.access.length;
             piece++) {
            CHECK_EQUAL(pwrite(fd, next, piece->length, piece->offset), piece->length);
            next += piece->length;
        }
        free(stream);
        part_free(&part);
    }
}

static void check_same(int first, int second, int64_t base)
{
    static char blocks[2][MIB];
    CHECK_EQUAL(lseek(first, 0, SEEK_END), lseek(second, 0, SEEK_END));
    CHECK(base == 0 || lseek(first, 0, SEEK_DATA) == lseek(second, 0, SEEK_DATA));
    for (ssize_t length; (length = pread(first, blocks[0], MIB, base)) > 0; base += length)
        CHECK(pread(second, blocks[1], MIB, base) == length &&
              memcmp(blocks[0], blocks[1], (size_t)length) == 0);
}

static void check_read(struct belay_file *file, int fd, uint64_t dice, int64_t base)
{
    struct part part;
    part_draw(&part, dice, base, true);
    unsigned char *stream = memset(allocate(part.access.length), UNTOUCHED, part.access.length),
                  *next = stream;
    size_t count = 0;
    for (size_t i = 0; i < part.in_file.count; next += part.in_file.list[i++].length)
        count += (size_t)pread(fd, next, part.in_file.list[i].length, part.in_file.list[i].offset);
    unsigned char *expected = scatter(&part, stream);
    part.access.memory = scatter(&part, NULL);
    CHECK_EQUAL(carry_out(file, &part, false, draw(&dice, 2)), count);
    CHECK(memcmp(part.access.memory, expected, (size_t)pieces_end(part.in_memory)) == 0);
    free(stream), free(expected);
    part_free(&part);
}

static void random_round(uint64_t dice)
{
    static const int64_t bases[] = {0, 0, 2 * GIB - 70000, 4 * GIB - 70000, 300 * GIB};
    static const uint64_t stripes[] = {0, 512, 4096, 10000, STRIPE};
    static unsigned char old[300 * KIB];
    int64_t base = bases[draw(&dice, LENGTH(bases))];
    struct belay_file_hints hints = {.stripe_size = stripes[draw(&dice, LENGTH(stripes))]};
    hints.buffer_size = draw(&dice, 2) * draw(&dice, 100 * KIB);
    hints.aggregators = (uint32_t)draw(&dice, size + 2);
    hints.groups = (uint32_t)(draw(&dice, 2) * draw(&dice, size + 2));
    size_t old_length = draw(&dice, 2) * draw(&dice, sizeof(old));
    struct belay_file *file = create("data", rank == 0 ? hints : (struct belay_file_hints){0});
    int fds[] = {open("data", O_RDWR), rank == 0 ? open("serial", O_RDWR | O_CREAT | O_TRUNC, 0666) : -1};
    for (int i = 0; i < 2 && rank == 0; i++)
        CHECK_EQUAL(pwrite(fds[i], fill(old, old_length, 7), old_length, base), old_length);
    struct part part;
    part_draw(&part, mix(dice + rank), base, false);
    unsigned char *stream = stream_to_write(&part);
    part.access.memory = scatter(&part, stream);
    CHECK_EQUAL(carry_out(file, &part, true, mix(dice - rank) >> 40 & 1), part.access.length);
    free(stream);
    part_free(&part);
    if (rank == 0) {
        write_serially(fds[1], dice, base);
        check_same(fds[0], fds[1], base);
        close(fds[1]);
    }
    check_read(file, fds[0], mix(dice + size + rank), base);
    close(fds[0]);
    OK(belay_file_close(file));
}

static void random_views(void)
{
    for (uint64_t round = 0; round < 60; round++)
        random_round(mix(seed + round));
}

static void busy_until_stopped(void)
{
    for (uint64_t round = 0, stops = 0; !stops; round++) {
        random_round(mix(seed + round));
        stops = file_exists("stop");
        OK(belay_collective_run(world,
                                &(struct belay_collective){BELAY_BCAST, .receive = &stops, .count = 8}));
        if (rank == 0)
            say("round");
    }
}

/* The method ------------------------------------------------------------------------------------------------
 */

static int64_t writes, first_stripe;

static void check_whole_stripe(int fd, int64_t position, size_t length)
{
    (void)fd;
    CHECK(length == STRIPE && position % STRIPE == 0);
    first_stripe = writes == 0 ? position / (int64_t)STRIPE : first_stripe;
    CHECK_EQUAL(position / STRIPE, first_stripe + 2 * writes++);
}

static void two_aggregators_take_turns_at_whole_stripes(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){STRIPE, .aggregators = 2});
    interleave(file, PIECE);
    on_write = check_whole_stripe;
    write_and_read_back(file, 10 * STRIPE);
    CHECK(writes == 0 || writes == 5L * size);
    struct belay_file_counts counts = counts_of(file);
    printf("rank %u: first stripe %ld, copied %lu, sent %lu\n", rank, writes ? first_stripe : -1,
           counts.copied / STRIPE, counts.sent / STRIPE);
}

static void check_own_group(int fd, int64_t position, size_t length)
{
    (void)fd;
    size_t first = (size_t)position / PIECE % size;
    CHECK(first >= rank && first + length / PIECE <= rank + size / 2);
}

static void groups_shuffle_only_among_themselves(void)
{
    struct belay_file *file =
        create("data", (struct belay_file_hints){STRIPE, .aggregators = 2, .groups = 2});
    interleave(file, PIECE);
    on_write = check_own_group;
    struct belay_file_access access = filled(4 * STRIPE);
    OK(belay_file_write_all(file, &access, NULL));
    CHECK_EQUAL(counts_of(file).aggregated, rank % (size / 2) == 0 ? size / 2 * access.length : 0);
    CHECK_EQUAL(counts_of(file).sent, 0); /* each group has a node of its own */
}

static void hold_first_write(int fd, int64_t position, size_t length)
{
    (void)fd, (void)length;
    if (position == 0)
        wait_for_file("handed over");
}

static void shuffle_goes_on_during_a_write_and_stops_at_the_buffer(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){STRIPE, 3 * STRIPE, .aggregators = 1});
    interleave(file, PIECE);
    on_write = hold_first_write;
    struct belay_file_access access = filled(10 * STRIPE);
    struct belay_request request = {0};
    OK(belay_file_start_write_all(file, &access, BELAY_WILL_WAIT, &request));
    if (rank == size - 1) {
        while (counts_of(file).copied + counts_of(file).sent < 3 * STRIPE / size)
            OK(belay_progress(NULL));
        CHECK_EQUAL(belay_wait(&request, 20), -ETIMEDOUT);
        CHECK_EQUAL(counts_of(file).copied + counts_of(file).sent, 3 * STRIPE / size);
        close(open("handed over", O_CREAT, 0666));
    }
    OK(belay_wait(&request, BELAY_FOREVER));
}

static void large_pieces_skip_the_shuffle(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){.stripe_size = STRIPE});
    interleave(file, STRIPE + 8);
    write_and_read_back(file, 20 * MIB);
    struct belay_file_counts counts = counts_of(file);
    CHECK(counts.direct == 40 * MIB && counts.copied + counts.sent + counts.aggregated == 0);
}

static long peak_memory(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * (long)KIB;
}

/* At 16 bytes each, a list of these pieces would take 128 MiB. */
static void memory_is_bounded_by_the_buffer(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){.buffer_size = MIB, .aggregators = 1});
    struct belay_shape *view;
    struct belay_dimension dimensions[] = {{1 << 20, 0, 1 << 20}, {1 << 20, 0, 1 << 20}, {size, rank, 1}};
    OK(belay_shape_subarray(dimensions, LENGTH(dimensions), 2, &view));
    belay_file_set_view(file, 0, view);
    struct belay_file_access access = filled(16 * MIB);
    long before = peak_memory();
    OK(belay_file_write_all(file, &access, NULL));
    OK(belay_file_read_all(file, &access, NULL));
    CHECK(peak_memory() - before < 12 * (long)MIB && is_filled(access.memory, access.length, rank));
}

static void far_apart_pieces_cost_no_empty_cycles(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){.stripe_size = 512});
    struct belay_shape *view;
    OK(belay_shape_strided(8, 100 * GIB, &view));
    belay_file_set_view(file, 8L * rank, view);
    write_and_read_back(file, 80);
}

/* The file ends at each byte in turn of the pieces of a long, irregular view. */
static void read_ends_in_the_middle_of_a_piece(void)
{
    struct belay_run runs[20];
    for (int64_t i = 0; i < (int64_t)LENGTH(runs); i++)
        runs[i] = (struct belay_run){1000 * i, 10, 4, (uint64_t)(3 + i % 2), 0};
    struct belay_shape *view;
    OK(belay_shape_runs(runs, LENGTH(runs), 0, &view));
    struct belay_file *file = create("data", (struct belay_file_hints){.aggregators = 1});
    belay_file_set_view(file, 0, view);
    struct belay_file_access access = filled(12);
    for (size_t end = 0, count; end < 40; end++) {
        CHECK(rank > 0 || truncate("data", (off_t)end) == 0);
        OK(belay_file_read_all(file, &access, &count));
        CHECK_EQUAL(count, end / 10 * 3 + (end % 10 < 3 ? end % 10 : 3));
    }
}

static void check_locked(int fd, int64_t position, size_t length)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = position, .l_len = (off_t)length};
    CHECK(fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_WRLCK && lock.l_pid == getpid());
    writes++;
}

static void ranges_are_locked_on_request(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){STRIPE, .flags = BELAY_FILE_LOCKS});
    interleave(file, PIECE);
    on_write = check_locked;
    write_and_read_back(file, 4 * STRIPE);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK((rank > 0 || writes > 0) && fcntl(open("data", O_RDWR), F_OFD_GETLK, &lock) == 0);
    CHECK_EQUAL(lock.l_type, F_UNLCK);
}

static void accesses_finish_in_order_while_nobody_calls(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){.stripe_size = STRIPE});
    struct belay_file_access accesses[] = {filled(2 * MIB), filled(2 * MIB), filled(2 * MIB)};
    struct belay_request requests[LENGTH(accesses)] = {0};
    fill(accesses[1].memory, 2 * MIB, 50 + rank);
    interleave(file, PIECE);
    for (size_t i = 0; i < LENGTH(accesses); i++)
        OK((i < 2 ? belay_file_start_write_all : belay_file_start_read_all)(file, &accesses[i], 0,
                                                                            &requests[i]));
    while (!belay_is_done(&requests[2])) /* which makes no progress */
        usleep(100);
    for (size_t i = 0; i < LENGTH(accesses); i++)
        CHECK(belay_test(&requests[i]) == BELAY_DONE && requests[i].status.length == 2 * MIB);
    CHECK(is_filled(accesses[2].memory, 2 * MIB, 50 + rank));
}

/* Rank 0 has all the bytes: first in small pieces, and then in one. Its memory is zeros but for some marks.
 */
static void sizes_beyond_4_gib(void)
{
    size_t length = rank == 0 ? 4 * GIB + 5 * MIB + 3 : 0, step = 50 * MIB + 1, count;
    unsigned char *memory =
        mmap(NULL, length + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, length, MADV_HUGEPAGE);
    struct belay_shape *views[] = {NULL, NULL};
    OK(belay_shape_strided(300 * KIB, 300 * KIB + 1, &views[0]));
    struct belay_file *file = create("data", (struct belay_file_hints){0});
    int fd = open("data", O_RDONLY);
    for (int whole = 0; whole < 2; whole++) {
        belay_file_set_view(file, 0, views[whole]);
        for (size_t back = 1; back <= length; back += step)
            memory[length - back] = (unsigned char)(back % 200 + 1 + (size_t)whole);
        OK(belay_file_write_all(file, &(struct belay_file_access){0, length, memory, NULL}, &count));
        CHECK(count == length && counts_of(file).direct == (whole ? length : 0));
        for (size_t at = length - 1; at < length; memory[at] = 0, at -= step) {
            unsigned char byte;
            CHECK(pread(fd, &byte, 1, (off_t)(whole ? at : at + at / (300 * KIB))) == 1 &&
                  byte == memory[at]);
        }
        OK(belay_file_read_all(file, &(struct belay_file_access){0, length, memory, NULL}, &count));
        CHECK_EQUAL(count, length);
        for (size_t back = 1; back <= length; back += step)
            CHECK_EQUAL(memory[length - back], back % 200 + 1 + (size_t)whole);
    }
}

/* Errors ----------------------------------------------------------------------------------------------------
 */

static void check_error(int result, int expected, const char *text)
{
    CHECK_EQUAL(result, expected);
    CHECK(strstr(belay_error(), text) || !fprintf(stderr, "%s\n", belay_error()));
}

static void one_aggregators_error_is_everyones(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){STRIPE, .aggregators = size}), *full;
    interleave(file, PIECE);
    write_and_read_back(file, 2 * MIB);
    struct belay_file_access access = filled(2 * MIB);
    signal(SIGXFSZ, SIG_IGN);
    if (rank == 1)
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB + 100, RLIM_INFINITY}) == 0);
    size_t count = 1;
    check_error(belay_file_write_all(file, &access, &count), -EFBIG,
                "write \"data\" on rank 1: File too large");
    CHECK(count == 0 && setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
    write_and_read_back(file, 2 * MIB);

    OK(belay_file_open(world, "/dev/full", O_WRONLY, 0, &(struct belay_file_hints){.aggregators = 1}, &full));
    interleave(full, PIECE);
    check_error(belay_file_write_all(full, &access, NULL), -ENOSPC, "on rank 0: No space left");
    OK(belay_file_open(world, ".", O_RDONLY, 0, NULL, &file));
    interleave(file, PIECE);
    check_error(belay_file_read_all(file, &access, NULL), -EISDIR, "cannot read \".\"");
}

static void one_members_bad_call_fails_everywhere_and_does_nothing(void)
{
    struct belay_file *file;
    check_error(belay_file_open(world, rank == 1 ? "no/such" : "data", O_RDWR | O_CREAT, 0666, NULL, &file),
                -ENOENT, "on rank 1: No such file");
    check_error(belay_file_open(world, "data", O_RDWR | O_APPEND, 0, NULL, &file), -EINVAL, "O_APPEND");
    OK(belay_file_open(world, "data", O_RDONLY, 0, NULL, &file));
    struct belay_file_access access = filled(100);
    check_error(belay_file_write_all(file, &access, NULL), -EBADF, rank ? "on rank 0" : "not open for that");
    OK(belay_file_close(file));
    OK(belay_file_open(world, "new", O_RDWR | O_CREAT | O_EXCL, 0666, NULL, &file));
    belay_file_set_view(file, rank == 1 ? -1 : 0, NULL);
    check_error(belay_file_write_all(file, &access, NULL), -EINVAL,
                rank == 1 ? "before the file" : "on rank 1");
    belay_file_set_view(file, 0, NULL);
    check_error((rank == 1 ? belay_file_read_all : belay_file_write_all)(file, &access, NULL), -EPROTO,
                "rank 1 called another");
    struct belay_request request = {0};
    access.length = 0;
    if (rank > 0)
        meet();
    OK(belay_file_start_write_all(file, &access, 0, &request));
    if (rank == 0) {
        check_error(belay_file_close(file), -EBUSY, "under way");
        meet();
    }
    OK(belay_wait(&request, BELAY_FOREVER));
    OK(belay_file_sync(file));
    OK(belay_file_close(file));
    struct stat status;
    CHECK(stat("new", &status) == 0 && status.st_size == 0);
}

static void end_at_third_write(int fd, int64_t position, size_t length)
{
    (void)fd, (void)position, (void)length;
    if (rank == size - 1 && ++writes == 3)
        _exit(0);
}

static void last_member_ends_halfway(void)
{
    struct belay_file *file = create("data", (struct belay_file_hints){STRIPE, .aggregators = size});
    interleave(file, PIECE);
    on_write = end_at_third_write;
    struct belay_file_access access = filled(20 * STRIPE);
    char text[32];
    snprintf(text, sizeof(text), "rank %u has ended", size - 1);
    check_error(belay_file_write_all(file, &access, NULL), -EHOSTDOWN, text);
    /* Or one that is slower might name this rank. */
    uint32_t survivors[] = {0, 1, 2};
    OK(belay_group_open(1, survivors, LENGTH(survivors), &world));
    meet();
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(random_views),
        SCENARIO(busy_until_stopped),
        SCENARIO(two_aggregators_take_turns_at_whole_stripes),
        SCENARIO(groups_shuffle_only_among_themselves),
        SCENARIO(shuffle_goes_on_during_a_write_and_stops_at_the_buffer),
        SCENARIO(large_pieces_skip_the_shuffle),
        SCENARIO(memory_is_bounded_by_the_buffer),
        SCENARIO(far_apart_pieces_cost_no_empty_cycles),
        SCENARIO(read_ends_in_the_middle_of_a_piece),
        SCENARIO(ranges_are_locked_on_request),
        SCENARIO(accesses_finish_in_order_while_nobody_calls),
        SCENARIO(sizes_beyond_4_gib),
        SCENARIO(one_aggregators_error_is_everyones),
        SCENARIO(one_members_bad_call_fails_everywhere_and_does_nothing),
        SCENARIO(last_member_ends_halfway),
    };
    seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    join_job(0);
    OK(belay_group_open(0, NULL, 0, &world));
    run_scenario(scenarios, LENGTH(scenarios), argv[1]);
    say("passed");
    return 0;
}
