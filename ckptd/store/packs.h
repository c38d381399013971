/* The directory of packs, which generations share. A pack lasts while a manifest lists it. */
#pragma once

#include "proto/image/manifest.h"
#include "proto/image/recipe.h"

#define STORE_PACKS "packs"

static inline bool pack_ids_match(struct pack_id a, struct pack_id b)
{
    return a.generation == b.generation && a.first_rank == b.first_rank;
}

void chunk_hash(const void *pages, size_t bytes, uint64_t hash[2]);

void pack_name(char name[PART_NAME_MAX], struct pack_id id);
/* Returns whether that is a pack's name. */
bool pack_id_of(const char *name, struct pack_id *id);

/* These return a descriptor. */
int pack_create(const char *directory, struct pack_id id, char path[PATH_MAX], struct reason *why);
int pack_open(const char *directory, struct pack_id id, char path[PATH_MAX], struct reason *why);

void pack_path(char path[PATH_MAX], const char *directory, struct pack_id id);

/* By its header, or by what its parity says that was. 0 if neither is a pack's. */
int pack_version(int fd, bool *is_damaged);
/* Of its owner, length and header alone. */
int pack_check(const char *directory, struct pack_id id, uint64_t bytes, struct reason *why);

/* Removes those that no generation needs. Not while one is being written. */
void packs_sweep(const char *directory);
