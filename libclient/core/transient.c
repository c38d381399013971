#include "libclient/core/transient.h"

#include "libclient/core/layer.h"
#include "libclient/core/map.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define IS_DESCRIPTOR ((void *)1)

/* Keys are addresses, and descriptors plus one, which no address is as low as. Values are lengths. */
static struct map transients;

bool belay_layer_is_transient_fd(int fd)
{
    return map_find(&transients, (uint64_t)fd + 1);
}

bool belay_layer_is_transient_mapping(uint64_t start)
{
    return map_find(&transients, start);
}

static void *map(void *address, int flags, int fd, uint64_t offset, size_t length)
{
    void *memory = mmap(address, length, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, length, MADV_DONTFORK);
    if (map_add(&transients, (uintptr_t)memory, (void *)length) == 0)
        return memory;
    munmap(memory, length);
    errno = ENOMEM;
    return NULL;
}

void *transient_map_at(void *address, int fd, uint64_t offset, size_t length)
{
    return map(address, MAP_SHARED | (address ? MAP_FIXED_NOREPLACE : 0), fd, offset, length);
}

void *transient_reserve(size_t length)
{
    return map(NULL, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, length);
}

void *transient_map(int fd, uint64_t offset, size_t length)
{
    return transient_map_at(NULL, fd, offset, length);
}

void transient_unmap(void *address, size_t length)
{
    map_remove(&transients, (uintptr_t)address);
    munmap(address, length);
}

int transient_fd(int fd)
{
    if (fd < 0 || map_add(&transients, (uint64_t)fd + 1, IS_DESCRIPTOR) == 0)
        return fd;
    close(fd);
    return -ENOMEM;
}

void transient_close(int *fd)
{
    if (*fd >= 0) {
        map_remove(&transients, (uint64_t)*fd + 1);
        close(*fd);
    }
    *fd = -1;
}

void transients_release(void)
{
    for (const struct map_slot *slot = transients.slots; slot < transients.slots + transients.capacity;
         slot++)
        if (slot->value == IS_DESCRIPTOR)
            close((int)(slot->key - 1));
        else if (slot->key != 0)
            munmap((void *)slot->key, (size_t)slot->value);
    transients_forget();
}

void transients_forget(void)
{
    map_clear(&transients);
}
