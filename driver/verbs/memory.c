/* All that counts as locked memory: buffers, the NIC's queues, and the owner's ranges. Of the limit, an
 * eighth each goes to sends, receives and queues, so that the rest is there for the ranks' heaps. */
#include "driver/verbs/verbs.h"

#include <errno.h>
#include <numa.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define SHARE 8
#define BUFFERS_MIN 32
#define RECEIVES_PER_LINK VERBS_BATCH_MAX /* so that all peers can send at once */
#define RECEIVES_MAX ((VERBS_SLABS - 1) * VERBS_SLAB)
/* mlx5 pins 64 bytes for each completion, and 64 KiB for each link. It rounds up to powers of two. */
#define QUEUES_MIN MIB
#define COMPLETION_BYTES 64
#define COMPLETIONS_SHARE 4 /* of the queues' */
#define COMPLETIONS_MAX 65535
/* Without it, some CPUs take a NIC's writes one at a time. Nobody polls these bytes: a completion tells of
 * them. */
#define LOCAL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)

uint64_t verbs_memory_needed(void)
{
    return 2 * DRIVER_MESSAGE_MAX * BUFFERS_MIN + QUEUES_MIN;
}

/* Only what is registered takes memory. */
static size_t buffer_bytes(const struct verbs *verbs)
{
    return (size_t)(VERBS_SLAB + verbs->receives_max) * DRIVER_MESSAGE_MAX;
}

static bool register_slab(struct verbs *verbs, uint32_t first, uint32_t count)
{
    return (verbs->slabs[first / VERBS_SLAB] = ibv_reg_mr(verbs->domain, verbs_buffer(verbs, first),
                                                          (size_t)count * DRIVER_MESSAGE_MAX, LOCAL_ACCESS));
}

static int post_slab(struct verbs *verbs)
{
    uint32_t first = VERBS_SLAB + verbs->receive_count;
    uint32_t count = (uint32_t)min_u64(VERBS_SLAB, verbs->receives_max - verbs->receive_count);
    if (!register_slab(verbs, first, count))
        return -ENOMEM;
    verbs->receive_count += count;
    int error = 0;
    for (uint32_t buffer = first; buffer < first + count && error == 0; buffer++)
        error = verbs_post_receives(verbs, &buffer, 1);
    return error;
}

/* With too few, senders only wait longer. */
void verbs_add_receives(struct verbs *verbs)
{
    if (verbs->receive_count < min_u64(verbs->receives_max, (uint64_t)verbs->link_count * RECEIVES_PER_LINK))
        post_slab(verbs);
}

static int make_buffers(struct verbs *verbs, struct reason *why)
{
    /* Not numa_alloc(), which touches every page. */
    void *buffers =
        mmap(NULL, buffer_bytes(verbs), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    verbs->buffers = buffers == MAP_FAILED ? NULL : buffers;
    verbs->free_buffers = calloc(verbs->send_count, sizeof(*verbs->free_buffers));
    if (!verbs->buffers || !verbs->free_buffers)
        return fail(why, -ENOMEM, "out of memory");
    if (verbs->device.numa_node >= 0)
        numa_tonode_memory(verbs->buffers, buffer_bytes(verbs), verbs->device.numa_node);
    for (uint32_t i = verbs->send_count; i-- > 0;)
        verbs->free_buffers[verbs->free_count++] = i;
    int error = register_slab(verbs, 0, verbs->send_count) ? post_slab(verbs) : -ENOMEM;
    if (error == -ENOMEM)
        return verbs_explain_memlock(verbs->locked_bytes + verbs->settings.memory_needed, why);
    return error == 0 ? 0
                      : fail(why, error, "cannot post receives on %s: %s", verbs->base.description,
                             errno_text(error));
}

int verbs_make_queues(struct verbs *verbs, struct reason *why)
{
    const struct verbs_device *device = &verbs->device;
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    uint64_t share = verbs->base.lock_limit = limit.rlim_cur / (verbs->settings.sharers + 1);
    if (verbs->settings.buffers_max > 0)
        share = min_u64(share, verbs->settings.buffers_max * DRIVER_MESSAGE_MAX * SHARE);
    uint64_t buffers = max_u64(share / SHARE / DRIVER_MESSAGE_MAX, BUFFERS_MIN);
    uint64_t queue_bytes = max_u64(share / SHARE, QUEUES_MIN);
    uint64_t completions = min_u64(COMPLETIONS_MAX, (uint64_t)device->limits.max_cqe);
    while (completions * COMPLETION_BYTES > queue_bytes / COMPLETIONS_SHARE)
        completions /= 2;
    verbs->send_count = (uint32_t)min_u64(buffers, VERBS_SLAB);
    verbs->receives_max = (uint32_t)min_u64(min_u64(buffers, RECEIVES_MAX),
                                            min_u64((uint64_t)device->limits.max_srq_wr, completions / 2));
    verbs->locked_bytes =
        (uint64_t)(verbs->send_count + verbs->receives_max) * DRIVER_MESSAGE_MAX + queue_bytes;
    if (verbs->base.lock_limit < verbs->locked_bytes + verbs->settings.memory_needed)
        return verbs_explain_memlock(verbs->locked_bytes + verbs->settings.memory_needed, why);

    verbs->completion_room = (uint32_t)completions - verbs->receives_max;
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = verbs->receives_max, .max_sge = 1}};
    if (!(verbs->channel = ibv_create_comp_channel(device->context)) ||
        !(verbs->completions = ibv_create_cq(device->context, (int)completions, NULL, verbs->channel, 0)) ||
        !(verbs->receives = ibv_create_srq(verbs->domain, &shape)))
        return fail_errno(why, "cannot make queues on %s", verbs->base.description);
    return make_buffers(verbs, why);
}

void verbs_destroy_queues(struct verbs *verbs)
{
    if (verbs->receives)
        ibv_destroy_srq(verbs->receives);
    if (verbs->completions)
        ibv_destroy_cq(verbs->completions);
    if (verbs->channel)
        ibv_destroy_comp_channel(verbs->channel);
    for (size_t i = 0; i < VERBS_SLABS && verbs->slabs[i]; i++)
        ibv_dereg_mr(verbs->slabs[i]);
    if (verbs->buffers)
        munmap(verbs->buffers, buffer_bytes(verbs));
    free(verbs->free_buffers);
}

int verbs_register_memory(struct driver *driver, const struct driver_range *range,
                          struct driver_memory **result, struct reason *why)
{
    struct verbs *verbs = (struct verbs *)driver;
    /* The kernel would let it take what the next link needs. */
    if (verbs->locked_bytes + range->length > verbs->base.lock_limit)
        return verbs_explain_memlock(verbs->locked_bytes + range->length, why);
    struct verbs_memory *memory = malloc(sizeof(*memory));
    if (!memory)
        return fail(why, -ENOMEM, "out of memory");
    memory->region = ibv_reg_mr(verbs->domain, range->base, range->length,
                                LOCAL_ACCESS | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    if (!memory->region) {
        int error = errno == ENOMEM ? verbs_explain_memlock(verbs->locked_bytes + range->length, why)
                                    : fail_errno(why, "cannot register memory with %s", driver->description);
        free(memory);
        return error;
    }
    verbs->locked_bytes += range->length;
    memory->base = (struct driver_memory){*range, memory->region->rkey};
    *result = &memory->base;
    return 0;
}

void verbs_deregister_memory(struct driver *driver, struct driver_memory *memory)
{
    ((struct verbs *)driver)->locked_bytes -= memory->range.length;
    ibv_dereg_mr(((struct verbs_memory *)memory)->region);
    free(memory);
}
