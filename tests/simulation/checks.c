#include "tests/simulation/checks.h"

#include "ckptd/store/packs.h"
#include "ckptd/store/part.h"
#include "ckptd/store/recipes.h"

#include <stdio.h>

static uint32_t acting;
static struct {
    uint32_t generation;
    char stamp[CHECKSUM_TEXT];
} committed;

void checks_set_acting(struct ckptd *ckptd, bool is_acting)
{
    if (ckptd->is_acting == is_acting)
        return;
    REQUIRE(acting == ckptd->job->acting, "node %u of start %u acts beside %u nodes of another", ckptd->node,
            ckptd->job->number, acting - ckptd->job->acting);
    ckptd->is_acting = is_acting;
    acting += is_acting ? 1 : -1;
    ckptd->job->acting += is_acting ? 1 : -1;
}

/* It stands for the contents of a node's files. */
static void stamp(char text[CHECKSUM_TEXT], const struct shared *job, uint32_t attempt)
{
    snprintf(text, CHECKSUM_TEXT, "%016lx%016x", job->layout->start, attempt);
}

void checks_make_parts(const struct ckptd *ckptd, struct manifest_part parts[PARTS_EACH])
{
    const struct layout_node *self = &ckptd->job->layout->nodes[ckptd->node];
    for (uint32_t i = 0; i < PARTS_EACH; i++)
        parts[i] = (struct manifest_part){.bytes = draw(GIB)};
    part_name(parts[0].name, RECIPES_SUFFIX, self->first_rank, self->first_rank + self->rank_count);
    stamp(parts[0].checksum, ckptd->job, ckptd->attempt.number);
    pack_name(parts[1].name, (struct pack_id){ckptd->attempt.generation, self->first_rank});
    pack_name(parts[2].name, (struct pack_id){1, self->first_rank});
}

/* Whether they are the recipes of that stamp for all those ranks. */
static bool covers(const struct manifest_part *parts, size_t count, const char *wanted, uint32_t first,
                   uint32_t end)
{
    for (const struct manifest_part *part = parts; part < parts + count; part++) {
        if (part->checksum[0] == '\0')
            continue;
        if (strcmp(part->checksum, wanted) != 0 || part->first_rank > first)
            return false;
        first = part->end_rank;
    }
    return first >= end;
}

void checks_before_commit(const struct manifest *manifest)
{
    const struct shared *job = cluster.job;
    char wanted[CHECKSUM_TEXT];
    stamp(wanted, job, job->stored.attempt);
    REQUIRE(job->stored.count == job->layout->node_count &&
                covers(manifest->parts, manifest->part_count, wanted, 0, manifest->job.size),
            "generation %u is committed, and is not whole", manifest->job.generation);
    REQUIRE(manifest->job.generation > committed.generation, "generation %u is committed again",
            manifest->job.generation);
}

void checks_after_commit(const struct manifest *manifest)
{
    committed.generation = manifest->job.generation;
    stamp(committed.stamp, cluster.job, cluster.job->stored.attempt);
}

void checks_on_start(const struct ckptd *ckptd)
{
    const struct channel_start *order = ckptd->job->plain;
    const struct layout_node *self = &ckptd->job->layout->nodes[ckptd->node];
    if (ckptd->job != cluster.job) /* the order has been long on its way */
        return;
    REQUIRE(order->job.generation == committed.generation,
            "start %u is from generation %u, and %u was committed", ckptd->job->number, order->job.generation,
            committed.generation);
    REQUIRE(committed.generation == 0 ||
                (ckptd->parts_generation == committed.generation &&
                 covers((const void *)ckptd->parts.data, ckptd->parts.end / sizeof(struct manifest_part),
                        committed.stamp, self->first_rank, self->first_rank + self->rank_count)),
            "node %u lacks parts of generation %u", ckptd->node, committed.generation);
}

void checks_on_told_of_commit(const struct ckptd *ckptd)
{
    REQUIRE(ckptd->attempt.generation <= committed.generation,
            "node %u is told of generation %u, which is not there", ckptd->node, ckptd->attempt.generation);
}
