/* A checkpoint directory. A generation is a subdirectory, and exists from the moment that its manifest is
 * renamed into it. docs/formats.md has the layout. */
#pragma once

#include "proto/image/manifest.h"

#include <sys/types.h>

#define STORE_LAUNCH_PART "launch"
#define STORE_MANIFEST "manifest.json"
#define STORE_BUCKETS "/s3:/"

/* A directory whose path has STORE_BUCKETS in it stands in for a bucket (ckptd/bucket/bucket.h). This gives
 * the rest, which is the bucket's name and a prefix; or NULL. */
const char *store_bucket_of(const char *directory);

int store_path(char path[PATH_MAX], const char *directory, uint32_t generation, const char *name,
               struct reason *why);

/* From now on, refuses any file that another user could have written. For whoever would run what it holds. */
void store_trust_only_own_files(void);

/* 0 if it is not the name of a generation's directory. */
uint32_t store_generation_of(const char *name);

/* Whether Belay would give a file in one this name, other than its manifest. */
bool store_is_own_file(const char *name);

/* The last is private. */
int store_make_directories(const char *directory, struct reason *why);
/* Makes the directories that a generation's files go in, unless they are there. */
int store_make_room(const char *directory, uint32_t generation, struct reason *why);
int store_sync_directory(const char *path, struct reason *why);

/* Gives the generations that have a manifest, oldest first. Returns their number. The caller frees the array.
 */
ssize_t store_list(const char *directory, uint32_t **generations, struct reason *why);
/* Returns the last of those, 0 if there is none, or a negative errno. */
int64_t store_newest(const char *directory, struct reason *why);

/* For a directory in which that finds none: whether there is one past the first, which only a commit leads
 * to. */
bool store_has_lost_manifests(const char *directory);
bool store_has(const char *directory, uint32_t generation);

int store_read_manifest(const char *directory, uint32_t generation, struct manifest *manifest,
                        struct reason *why);

/* The rest needs the lock: see lock.h. */

/* Makes the directory of a new generation, and returns its number. */
int store_begin(const char *directory, struct reason *why);
/* The parts are durable already. */
int store_commit(const char *directory, const struct manifest *manifest, struct reason *why);
/* These remove one generation, or each, that was never committed, and the packs that none needs. */
void store_discard(const char *directory, uint32_t generation);
void store_sweep(const char *directory);
/* Removes all but the newest `keep`, and goes back at least to one whose files have all come from the nodes'
 * disks. */
void store_prune(const char *directory, uint32_t keep);
