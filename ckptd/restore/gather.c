#include "ckptd/restore/gather.h"

#include "ckptd/handshake.h"
#include "ckptd/job.h"
#include "ckptd/store/local.h"
#include "ckptd/store/local_copies.h"
#include "ckptd/store/needs.h"
#include "ckptd/store/pack_reader.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"

#include <stdlib.h>
#include <string.h>

/* What one node cannot copy, another may. Returns the flags of all. */
static int copy_and_meet(const struct manifest *manifest, enum gathering what)
{
    struct mirror mirror = {job.directory, manifest->job.generation, job.start, &job.bytes_stored};
    struct reason why;
    if (local_gather(&mirror, manifest, what, &why) < 0)
        notify(why.text);
    return handshake_gather(0);
}

/* Returns whether this node has all that it needs. */
static bool take_over_packs(const struct manifest *manifest, struct node_files *unflushed)
{
    const char *own = local_copies_directory();
    uint32_t generation = manifest->job.generation;
    bool *is_needed = must_allocate(manifest->part_count + 1, sizeof(*is_needed));
    bool has_disk = own != job.directory && store_make_room(own, generation, &(struct reason){""}) == 0;
    bool has_all = needs_find_packs(job.directory, manifest, job.first_rank, job.end_rank, is_needed,
                                    &(struct reason){""}) == 0;
    for (size_t i = 0; i < manifest->part_count; i++) {
        const struct manifest_part *part = &manifest->parts[i];
        struct pack_id id;
        bool is_pack = pack_id_of(part->name, &id);
        /* A pack that holds nothing of use is still its first rank's to flush. */
        if (is_pack && !is_needed[i] && (id.first_rank < job.first_rank || id.first_rank >= job.end_rank))
            continue;
        bool is_here = is_pack && has_disk && local_link(own, manifest, part);
        if (mirror_has(job.directory, generation, part))
            continue;
        has_all &= is_here && unflushed->count < ARRAY_LENGTH(unflushed->parts);
        if (has_all)
            unflushed->parts[unflushed->count++] = *part;
    }
    free(is_needed);
    if (has_disk)
        pack_readers_prefer(own);
    return has_all;
}

/* Files may be on any host's disk, so this takes the whole manifest. */
static int rebuild(struct reason *why)
{
    struct manifest manifest;
    int result = store_read_manifest(job.directory, job.description.generation, &manifest, why);
    if (result < 0)
        return result;
    struct reason warning;
    bool is_first = job.layout->self == 0;
    if ((result = copy_and_meet(&manifest, GATHER_SMALL_FILES)) >= 0 &&
        (result = copy_and_meet(&manifest, GATHER_PACKS)) >= 0)
        result = handshake_gather(is_first && !mirror_is_whole(job.directory, &manifest) ? GATHER_LACKS : 0);
    if (result > 0 && (result = copy_and_meet(&manifest, GATHER_PARITY)) >= 0 && is_first &&
        code_rebuild(job.directory, manifest.job.generation, &warning) < 0)
        notify(warning.text);
    manifest_free(&manifest);
    return result < 0 ? result : handshake_gather(GATHER_IS_LAST);
}

int gather(struct reason *why)
{
    static struct node_files unflushed;
    const struct manifest *own = &job.base;
    unflushed.generation = own->job.generation;
    int result = job.gathers ? copy_and_meet(own, GATHER_SMALL_FILES) : 0;
    bool has_all = result >= 0 && own->copies_root[0] != '\0' && take_over_packs(own, &unflushed);
    if (job.gathers && result >= 0 && (result = handshake_gather(has_all ? 0 : GATHER_LACKS)) > 0)
        result = rebuild(why);
    else if (result >= 0 && unflushed.count > 0)
        local_copies_flush(&unflushed, false);
    return result < 0 ? result : 0;
}
