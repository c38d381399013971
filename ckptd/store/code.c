#include "ckptd/store/code.h"

#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <isa-l/erasure_code.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TABLE_BYTES 32 /* that ISA-L makes of each coefficient */

uint64_t code_segment_bytes(const struct node_files *load, uint32_t data)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < load->count; i++)
        bytes += load->parts[i].bytes;
    return (bytes + data - 1) / data;
}

uint64_t code_parity_bytes(const struct code_header *header)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < header->group.data; i++)
        bytes = max_u64(bytes, code_segment_bytes(&header->loads[i], header->group.data));
    return round_up(bytes, CODE_BLOCK_BYTES);
}

void code_name(char name[PART_NAME_MAX], struct code_group group, uint32_t stripe, uint32_t row)
{
    snprintf(name, PART_NAME_MAX, CODE_PREFIX "%u-%u", group.first + stripe, row);
}

static void draft_path(char path[PATH_MAX], const char *directory, uint32_t generation, const char *name)
{
    char draft[2 * PART_NAME_MAX];
    snprintf(draft, sizeof(draft), "%s.new-rebuilt", name);
    store_path(path, directory, generation, draft, &(struct reason){""});
}

/* Reads a block of a segment from the load's files, or writes it to drafts of those that the directory lacks.
 */
static int transfer(const char *directory, const struct node_files *load, uint32_t data, uint32_t segment,
                    uint64_t at, unsigned char *block, bool writes)
{
    uint64_t length = code_segment_bytes(load, data), file_start = 0;
    uint64_t start = segment * length + at, end = segment * length + min_u64(at + CODE_BLOCK_BYTES, length);
    int error = 0;
    for (const struct manifest_part *part = load->parts; part < load->parts + load->count && error == 0;
         file_start += part++->bytes) {
        uint64_t from = max_u64(start, file_start), to = min_u64(end, file_start + part->bytes);
        if (from >= to || (writes && mirror_has(directory, load->generation, part)))
            continue;
        char path[PATH_MAX];
        (writes ? draft_path : mirror_path)(path, directory, load->generation, part->name);
        int fd =
            writes ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : part_open(path, &(struct reason){""});
        ssize_t done = writes ? pwrite(fd, block + from - start, to - from, (off_t)(from - file_start))
                              : pread(fd, block + from - start, to - from, (off_t)(from - file_start));
        error = done == (ssize_t)(to - from) ? 0 : done < 0 && fd >= 0 ? -errno : -EIO;
        close_fd(&fd);
    }
    return error;
}

int code_read(const char *directory, const struct node_files *load, uint32_t data, uint32_t segment,
              uint64_t at, unsigned char *block)
{
    return transfer(directory, load, data, segment, at, memset(block, 0, CODE_BLOCK_BYTES), false);
}

/* Its first rows give the segments themselves, and the others the parity. */
static unsigned char *matrix_row(struct code_group group, uint32_t row,
                                 unsigned char matrix[CODE_GROUP_MAX * CODE_DATA_MAX])
{
    gf_gen_cauchy1_matrix(matrix, (int)group.size, (int)group.data);
    return matrix + (size_t)row * group.data;
}

static void combine(uint32_t count, unsigned char *coefficients, unsigned char **blocks,
                    unsigned char *result)
{
    unsigned char tables[TABLE_BYTES * CODE_DATA_MAX];
    ec_init_tables((int)count, 1, coefficients, tables);
    ec_encode_data(CODE_BLOCK_BYTES, (int)count, 1, tables, blocks, &result);
}

void code_encode(const struct code_header *header, unsigned char **blocks, unsigned char *parity)
{
    unsigned char matrix[CODE_GROUP_MAX * CODE_DATA_MAX];
    combine(header->group.data, matrix_row(header->group, header->group.data + header->row, matrix), blocks,
            parity);
}

/* Rebuilding */

struct stripe {
    const char *directory;
    struct code_header header;
    int parity[CODE_PARITY_MAX];
    uint32_t rows[CODE_DATA_MAX]; /* of the matrix, that stand for each segment: its own, unless it is lost */
    unsigned char blocks[CODE_DATA_MAX + 1][CODE_BLOCK_BYTES];
};

static bool is_sound(const struct code_header *header, uint32_t generation)
{
    const struct code_group *group = &header->group;
    bool is_so = header->magic == CODE_MAGIC && header->version == CODE_VERSION &&
                 group->data - 1 < CODE_DATA_MAX && group->parity <= CODE_PARITY_MAX &&
                 group->size == group->data + group->parity;
    for (const struct node_files *load = header->loads; is_so && load < header->loads + group->data; load++) {
        is_so = load->count <= ARRAY_LENGTH(load->parts) && load->generation == generation;
        for (uint32_t i = 0; is_so && i < load->count; i++)
            is_so = memchr(load->parts[i].name, '\0', PART_NAME_MAX) && !strchr(load->parts[i].name, '/');
    }
    return is_so;
}

static int open_parity(const char *directory, uint32_t generation, const char *name,
                       struct code_header *header)
{
    char path[PATH_MAX];
    mirror_path(path, directory, generation, name);
    int fd = part_open(path, &(struct reason){""});
    if (fd >= 0 &&
        (read_fully(fd, header, sizeof(*header)) != sizeof(*header) || !is_sound(header, generation)))
        close_fd(&fd);
    return fd;
}

static bool is_whole(const char *directory, const struct node_files *load)
{
    uint32_t i = 0;
    while (i < load->count && mirror_has(directory, load->generation, &load->parts[i]))
        i++;
    return i == load->count;
}

/* Returns how many segments are lost, or -1 if there is too little parity. */
static int choose_rows(struct stripe *stripe)
{
    const struct code_group *group = &stripe->header.group;
    uint32_t spare = 0;
    int lost = 0;
    for (uint32_t i = 0; i < group->data; i++) {
        stripe->rows[i] = i;
        if (is_whole(stripe->directory, &stripe->header.loads[i]))
            continue;
        while (spare < group->parity && stripe->parity[spare] < 0)
            spare++;
        if (spare == group->parity)
            return -1;
        stripe->rows[i] = group->data + spare++;
        lost++;
    }
    return lost;
}

static int decode(struct stripe *stripe)
{
    const struct code_header *header = &stripe->header;
    size_t data = header->group.data;
    unsigned char matrix[CODE_GROUP_MAX * CODE_DATA_MAX], known[CODE_DATA_MAX * CODE_DATA_MAX],
        inverse[sizeof(known)], *blocks[CODE_DATA_MAX];
    for (size_t i = 0; i < data; i++) {
        memcpy(known + i * data, matrix_row(header->group, stripe->rows[i], matrix), data);
        blocks[i] = stripe->blocks[i];
    }
    int error = gf_invert_matrix(known, inverse, (int)data) == 0 ? 0 : -EBADMSG;
    for (uint64_t at = 0, end = code_parity_bytes(header); at < end && error == 0; at += CODE_BLOCK_BYTES) {
        for (uint32_t i = 0; i < data && error == 0; i++)
            error = stripe->rows[i] == i ? code_read(stripe->directory, &header->loads[i], header->group.data,
                                                     i, at, blocks[i])
                    : read_fully(stripe->parity[stripe->rows[i] - data], blocks[i], CODE_BLOCK_BYTES) ==
                            CODE_BLOCK_BYTES
                        ? 0
                        : -EIO;
        for (uint32_t i = 0; i < data && error == 0; i++) {
            if (stripe->rows[i] == i)
                continue;
            combine(header->group.data, inverse + i * data, blocks, stripe->blocks[data]);
            error = transfer(stripe->directory, &header->loads[i], header->group.data, i, at,
                             stripe->blocks[data], true);
        }
    }
    return error;
}

/* Opens those of one stripe's parity files that there are. Returns whether there is any. */
static bool open_stripe(struct stripe *stripe, uint32_t generation, struct code_group group, uint32_t number)
{
    static struct code_header header;
    bool has_any = false;
    for (uint32_t row = 0; row < CODE_PARITY_MAX; row++) {
        char name[PART_NAME_MAX];
        code_name(name, group, number, row);
        if ((stripe->parity[row] = open_parity(stripe->directory, generation, name, &header)) < 0)
            continue;
        stripe->header = header;
        has_any = true;
    }
    return has_any;
}

static int keep_drafts(const char *directory, const struct node_files *load)
{
    int error = 0;
    for (uint32_t i = 0; i < load->count && error == 0; i++) {
        char draft[PATH_MAX], path[PATH_MAX];
        draft_path(draft, directory, load->generation, load->parts[i].name);
        mirror_path(path, directory, load->generation, load->parts[i].name);
        int fd = open(draft, O_WRONLY | O_CLOEXEC);
        if (fd >= 0)
            error = fsync(fd) < 0 || rename(draft, path) < 0
                        ? -errno
                        : store_sync_directory(dirname(path), &(struct reason){""});
        close_fd(&fd);
    }
    return error;
}

/* A draft gets its name once all of its segments have been made. */
static int rebuild_group(struct stripe *stripe, uint32_t generation, struct code_group group)
{
    static struct node_files lost[CODE_GROUP_MAX];
    uint32_t segments[CODE_GROUP_MAX] = {0};
    int error = 0;
    for (uint32_t number = 0; number < group.size && error == 0; number++) {
        bool decodes = open_stripe(stripe, generation, group, number) &&
                       stripe->header.group.size == group.size && choose_rows(stripe) > 0;
        error = decodes ? decode(stripe) : 0;
        for (uint32_t i = 0; decodes && i < group.data; i++) {
            uint32_t member = (number + group.parity + i) % group.size;
            lost[member] = stripe->header.loads[i];
            segments[member] += stripe->rows[i] != i;
        }
        for (uint32_t row = 0; row < CODE_PARITY_MAX; row++)
            close_fd(&stripe->parity[row]);
    }
    for (uint32_t member = 0; member < group.size && error == 0; member++)
        error = segments[member] == group.data ? keep_drafts(stripe->directory, &lost[member]) : 0;
    return error;
}

static int is_parity_file(const struct dirent *entry)
{
    return strncmp(entry->d_name, CODE_PREFIX, strlen(CODE_PREFIX)) == 0;
}

int code_rebuild(const char *directory, uint32_t generation, struct reason *why)
{
    char path[PATH_MAX];
    struct dirent **entries = NULL;
    struct stripe *stripe = calloc(1, sizeof(*stripe));
    mirror_path(path, directory, generation, "");
    int count = stripe ? scandir(path, &entries, is_parity_file, versionsort) : 0,
        error = stripe ? 0 : -ENOMEM;
    uint32_t end = 0; /* of the groups so far */
    for (int i = 0; i < count && error == 0; i++) {
        stripe->directory = directory;
        int fd = open_parity(directory, generation, entries[i]->d_name, &stripe->header);
        struct code_group group = stripe->header.group;
        if (fd >= 0 && group.first >= end) {
            end = group.first + group.size;
            error = rebuild_group(stripe, generation, group);
        }
        close_fd(&fd);
    }
    for (int i = 0; i < count; free(entries[i++])) {
        mirror_path(path, directory, generation, entries[i]->d_name);
        unlink(path);
    }
    free(entries);
    free(stripe);
    return error < 0 ? fail(why, error, "cannot rebuild the files of a lost disk in %s: %s", directory,
                            errno_text(error))
                     : 0;
}
