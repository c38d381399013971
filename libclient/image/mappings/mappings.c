#include "libclient/image/mappings/mappings.h"

#include "libclient/core/layer.h"
#include "libclient/image/files/desk.h"
#include "libclient/image/mappings/kind.h"
#include "libclient/image/x86_64/vdso.h"
#include "proto/base/proc.h"
#include "proto/image/devices.h"

#include <errno.h>

/* The first that takes a mapping saves it. */
static const struct mapping_kind *const kinds[] = {&guards_kind,        &private_kind, &service_cache_kind,
                                                   &segment_kind,       &aio_kind,     &shared_named_kind,
                                                   &shared_unnamed_kind};

static struct kept_mapping *all_kept;

static int save_mapping(struct draft *draft, const struct mapping *mapping)
{
    const struct maps_line *line = &mapping->line;
    if (maps_is_vsyscall(line) || draft_owns_mapping(draft, line->start) || desk_owns_mapping(line->start) ||
        (draft->is_attached && belay_layer_is_transient_mapping(line->start)))
        return 0;
    if (maps_is_kernel_area(line))
        return vdso_save_area(draft, line);
    bool is_memory = !has_flag(mapping, " io") && !has_flag(mapping, " pf") && !has_flag(mapping, " ss") &&
                     !strstr(line->name, "[io_uring]");
    for (size_t i = 0; is_memory && i < ARRAY_LENGTH(kinds); i++) {
        struct kept_mapping *kept = NULL;
        int result = kinds[i]->save(draft, mapping, &kept);
        if (kept) {
            *kept = (struct kept_mapping){all_kept, kinds[i]};
            all_kept = kept;
        }
        if (result != MAPPING_IS_OTHER)
            return result;
    }
    return fail(draft->why, -ENOTSUP, "has %s mapped at %#lx, which cannot be saved",
                kernel_object_noun(line->name), line->start);
}

/* A library has several mappings in a row, and on a shared file system each look can be a round trip. */
void mapping_move_on(struct mapping *mapping, const struct maps_line *next)
{
    bool is_same = mapping->file.st_mode != 0 && mapping->line.inode == next->inode &&
                   strcmp(mapping->line.name, next->name) == 0;
    if (next->shared || (!is_same && !find_file(next, &mapping->file)))
        mapping->file = (struct stat){0};
    mapping->line = *next;
    mapping->private_kib = 0;
}

int mappings_save(struct draft *draft, char *smaps)
{
    all_kept = NULL;
    vdso_forget();
    struct mapping mapping = {0};
    int error = 0;
    for (char *line; error == 0 && (line = next_line(&smaps));) {
        struct maps_line next;
        if (maps_parse(line, &next)) {
            mapping_move_on(&mapping, &next);
        } else if (starts_with(line, "Anonymous:") || starts_with(line, "Swap:") ||
                   strstr(line, "_Hugetlb:")) {
            mapping.private_kib += proc_field(line, ":", 10);
        } else if (starts_with(line, "VmFlags:") && mapping.line.name) { /* the last line of each */
            mapping.flags = line;
            error = save_mapping(draft, &mapping);
        }
    }
    return error;
}

int mappings_restore_shared(struct reason *why)
{
    int error = 0;
    for (const struct kept_mapping *kept = all_kept; kept && error == 0; kept = kept->next)
        error = kept->kind->restore(kept, why);
    return error;
}
