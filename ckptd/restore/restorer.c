/* belay-restore DAEMON-ADDRESS: becomes the process whose image is on IMAGE_FD.
 *
 * It has no libc, and is linked at an address where Linux puts nothing, so it can unmap all the rest of
 * itself, load the image's private memory, and jump into it. ckptd has blocked every signal. It checks each
 * chunk before it passes it on, sends the header as a record, leaves out the FILE records, and holds END back
 * until every node is ready.
 */
#include "proto/base/maps.h"
#include "proto/base/raw_syscall.h"
#include "proto/image/image.h"

#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define USER_SPACE_END 0x7ffffffff000
#define PROTECTION (REGION_READ | REGION_WRITE | REGION_EXECUTE)

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
extern char __executable_start[], _end[];
/* NOLINTEND(bugprone-reserved-identifier) */

static _Alignas(16) char stack[64 * KIB] __attribute__((used));
static _Alignas(
    PAGE_BYTES) char parking[256 * KIB]; /* holds the kernel's areas until their places are free */
static _Alignas(PAGE_BYTES) char buffer[256 * KIB];
static struct image_handoff handoff;
static struct image_header header;

static unsigned kernel_area_count, kernel_areas_placed;

/* The region that is being loaded. */
static struct {
    struct image_record record;
    bool from_file;
    bool opened; /* made writable for the loading */
} region;

static void print(const char *text)
{
    long length = 0;
    while (text[length] != '\0')
        length++;
    raw_syscall(SYS_write, 2, (long)text, length);
}

/* Passes a system call's result through, unless it is an error. */
static long check(long result, const char *failure)
{
    if (result >= 0)
        return result;
    char number[] = {(char)('0' - result / 100),
                     (char)('0' - result / 10 % 10),
                     (char)('0' - result % 10),
                     ')',
                     '\n',
                     '\0'};
    print("belay: cannot restore a rank: ");
    print(failure);
    print(result == -1 ? "\n" : " (errno ");
    print(result == -1 ? "" : number + (result > -100) + (result > -10));
    for (;;)
        raw_syscall(SYS_exit_group, EXIT_NOT_STARTED, 0, 0);
}

static void require(bool condition, const char *failure)
{
    check(condition ? 0 : -1, failure);
}

static void read_image(void *target, uint64_t length)
{
    for (uint64_t done = 0; done < length;) {
        long got =
            check(raw_syscall(SYS_read, IMAGE_FD, (long)((char *)target + done), (long)(length - done)),
                  "cannot read the image");
        require(got > 0, "the image ends too early");
        done += (uint64_t)got;
    }
}

static void move_area(uint64_t from, uint64_t length, uint64_t to)
{
    check(raw_syscall6(SYS_mremap, (long)from, (long)length, (long)length, MREMAP_MAYMOVE | MREMAP_FIXED,
                       (long)to, 0),
          "cannot move the vDSO");
}

static void clear_address_space(void)
{
    long maps =
        check(raw_syscall(SYS_open, (long)"/proc/self/maps", O_RDONLY, 0), "cannot open /proc/self/maps");
    for (long used = 0, got = 1; got > 0; used += got)
        got = check(raw_syscall(SYS_read, maps, (long)(buffer + used), (long)sizeof(buffer) - 1 - used),
                    "cannot read /proc/self/maps");
    raw_syscall(SYS_close, maps, 0, 0);

    uint64_t parked = 0;
    char *cursor = buffer;
    for (char *line; (line = next_line(&cursor));) {
        struct maps_line mapping;
        if (!maps_parse(line, &mapping) || !maps_is_kernel_area(&mapping))
            continue;
        uint64_t length = mapping.end - mapping.start;
        require(kernel_area_count < KERNEL_AREAS_MAX && range_fits(parked, length, sizeof(parking)),
                "this kernel's vDSO is too large");
        handoff.areas[kernel_area_count++] =
            (struct image_area){(uintptr_t)parking + parked, length, mapping.executable};
        move_area(mapping.start, length, (uintptr_t)parking + parked);
        parked += length;
    }
    uint64_t own_end = handoff.restorer_address + handoff.restorer_length;
    check(raw_syscall(SYS_munmap, 0, (long)handoff.restorer_address, 0), "cannot clear the address space");
    check(raw_syscall(SYS_munmap, (long)own_end, (long)(USER_SPACE_END - own_end), 0),
          "cannot clear the address space");
}

static void skip_payload(const struct image_record *record)
{
    for (uint64_t left = round_up(record->payload_bytes, 8), step; left > 0; left -= step)
        read_image(buffer, step = min_u64(left, sizeof(buffer)));
}

static void place_kernel_area(const struct image_record *record)
{
    if (record->flags & AREA_FOREIGN) {
        check(raw_syscall6(SYS_mmap, (long)record->address, (long)record->length, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
              "cannot map memory");
        read_image((void *)record->address, record->payload_bytes);
        handoff.area_count = kernel_area_count;
        return;
    }
    unsigned index = kernel_areas_placed++;
    require(index < kernel_area_count && handoff.areas[index].length == record->length,
            "this kernel has another vDSO");
    move_area(handoff.areas[index].address, record->length, record->address);
    skip_payload(record);
}

static long map_region(long flags, long fd, uint64_t offset)
{
    const struct image_record *record = &region.record;
    flags |= MAP_PRIVATE | MAP_FIXED_NOREPLACE | (record->flags & REGION_NO_RESERVE ? MAP_NORESERVE : 0);
    return raw_syscall6(SYS_mmap, (long)record->address, (long)record->length, record->flags & PROTECTION,
                        flags, fd, (long)offset);
}

static bool map_same_file(uint64_t payload_bytes)
{
    const struct image_backing *backing = (const struct image_backing *)buffer;
    require(payload_bytes > sizeof(*backing) && payload_bytes < sizeof(*backing) + 2 * (uint64_t)PATH_MAX,
            "the image is malformed");
    read_image(buffer, round_up(payload_bytes, 8));
    long fd = raw_syscall(SYS_open, (long)(backing + 1), O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return false;
    static struct stat status;
    bool mapped = raw_syscall(SYS_fstat, fd, (long)&status, 0) == 0 &&
                  (uint64_t)status.st_size == backing->size &&
                  status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec == backing->modified_ns &&
                  map_region(0, fd, backing->offset) >= 0;
    raw_syscall(SYS_close, fd, 0, 0);
    return mapped;
}

static void advise(uint32_t flag, long advice)
{
    if (region.record.flags & flag)
        raw_syscall(SYS_madvise, (long)region.record.address, (long)region.record.length, advice);
}

static void protect(uint32_t protection)
{
    check(raw_syscall(SYS_mprotect, (long)region.record.address, (long)region.record.length, protection),
          "cannot protect memory");
}

static void close_region(void)
{
    if (region.opened)
        protect(region.record.flags & PROTECTION);
    region.opened = false;
}

static uint64_t file_bytes; /* of a region that is mapped from its file: how many lie before the file's end */

static void open_region(const struct image_record *record)
{
    close_region();
    region.record = *record;
    region.from_file = record->payload_bytes > 0 && map_same_file(record->payload_bytes);
    if (record->flags & REGION_IS_THERE) {
        protect(record->flags & PROTECTION);
    } else if (region.from_file) {
        const struct image_backing *backing = (const struct image_backing *)buffer;
        file_bytes = round_up(backing->size - min_u64(backing->offset, backing->size), PAGE_BYTES);
    } else {
        check(map_region(MAP_ANONYMOUS | (record->flags & REGION_GROWS_DOWN ? MAP_GROWSDOWN : 0), -1, 0),
              "cannot map memory");
    }
    advise(REGION_HUGE_PAGES, MADV_HUGEPAGE);
    advise(REGION_DONT_FORK, MADV_DONTFORK);
    advise(REGION_WIPE_ON_FORK, MADV_WIPEONFORK);
}

/* Writes only the words that differ, so that the other pages stay shared with the file. */
static void load_over_file(uint64_t address, uint64_t length)
{
    for (uint64_t done = 0, step; done < length; done += step) {
        step = min_u64(length - done, sizeof(buffer));
        read_image(buffer, step);
        uint64_t offset = address + done - region.record.address;
        uint64_t words = min_u64(step, file_bytes - min_u64(offset, file_bytes)) / sizeof(uint64_t);
        volatile uint64_t *mapped = (volatile uint64_t *)(address + done);
        for (uint64_t i = 0; i < words; i++)
            if (mapped[i] != ((const uint64_t *)buffer)[i])
                mapped[i] = ((const uint64_t *)buffer)[i];
    }
}

static void load_data(const struct image_record *record)
{
    require(record->payload_bytes == record->length &&
                range_fits(record->address - region.record.address, record->length, region.record.length),
            "the image is malformed");
    if (!region.opened &&
        (region.record.flags & (REGION_READ | REGION_WRITE)) != (REGION_READ | REGION_WRITE)) {
        protect(PROT_READ | PROT_WRITE);
        region.opened = true;
    }
    if (region.from_file) {
        load_over_file(record->address, record->length);
    } else {
        raw_syscall(SYS_madvise, (long)record->address, (long)record->length,
                    MADVISE_POPULATE_WRITE); /* only faster */
        read_image((void *)record->address, record->length);
    }
}

static void check_data(const struct image_record *record)
{
    for (uint64_t done = 0, step; done < record->length; done += step) {
        read_image(buffer, step = min_u64(record->length - done, sizeof(buffer)));
        for (uint64_t i = 0; i < step / sizeof(uint64_t); i++)
            require(((const uint64_t *)(record->address + done))[i] == ((const uint64_t *)buffer)[i],
                    "write tracking has missed a change to its memory");
    }
}

static void remap(const struct image_record *record)
{
    uint64_t to[2] = {0};
    read_image(to, sizeof(to));
    check(raw_syscall6(SYS_mremap, (long)record->address, (long)record->length, (long)to[1],
                       to[0] == record->address ? 0 : MREMAP_MAYMOVE | MREMAP_FIXED, (long)to[0], 0),
          "cannot remap memory");
}

static void load_record(const struct image_record *record)
{
    switch (record->type) {
    case IMAGE_HEADER:
        read_image(&header, sizeof(header));
        break;
    case IMAGE_REGION:
        open_region(record);
        break;
    case IMAGE_DATA:
        load_data(record);
        break;
    case IMAGE_CHECK:
        check_data(record);
        break;
    case IMAGE_CLEAR: /* some of it may have been unmapped */
        raw_syscall(SYS_madvise, (long)record->address, (long)record->length, MADV_DONTNEED);
        break;
    case IMAGE_UNMAP:
        close_region();
        check(raw_syscall(SYS_munmap, (long)record->address, (long)record->length, 0), "cannot unmap memory");
        break;
    case IMAGE_REMAP:
        close_region();
        remap(record);
        break;
    case IMAGE_KERNEL_AREA:
        place_kernel_area(record);
        break;
    default:
        require(record->type == IMAGE_LOADED, "the image is malformed");
    }
}

static void load_image(void)
{
    static struct image_record record;
    for (read_image(&record, sizeof(record)); record.type != IMAGE_END; read_image(&record, sizeof(record)))
        load_record(&record);
    close_region();
    handoff.is_move = record.flags & END_OF_MOVE;
}

__attribute__((used, noreturn)) static void restore(const long *initial_stack)
{
    require(initial_stack[0] == 2, "belay-restore is started by belay-ckptd, and not by hand");
    const char *address = (const char *)initial_stack[2];
    for (unsigned i = 0; i + 1 < sizeof(handoff.daemon_address) && address[i] != '\0'; i++)
        handoff.daemon_address[i] = address[i];
    handoff.restorer_address = (uintptr_t)__executable_start;
    handoff.restorer_length = round_up((uintptr_t)_end, PAGE_BYTES) - handoff.restorer_address;

    clear_address_space();
    load_image();
    require(header.magic == IMAGE_MAGIC && header.version == IMAGE_VERSION,
            "the image has an unknown format");
    check(raw_syscall(SYS_arch_prctl, ARCH_SET_FS, (long)header.thread_pointer, 0),
          "cannot set the thread pointer");
    __asm__ volatile("mov %0, %%rsp; call *%1"
                     :
                     : "r"(header.stack), "r"(header.entry), "D"(&handoff)
                     : "memory");
    __builtin_unreachable();
}

__asm__(".text\n"
        ".globl _start\n"
        "_start:\n"
        "    mov %rsp, %rdi\n"
        "    lea stack+65536(%rip), %rsp\n"
        "    call restore\n");
