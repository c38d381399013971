/* A node's directory, in a job whose checkpoints are in a bucket (bucket.h). Other nodes and `belay run` may
 * have the same one, or not. Its generations are trusted within one start of the job only. All these block.
 */
#pragma once

#include "ckptd/files/log/format.h"
#include "proto/image/manifest.h"

/* Makes it this start's. The first to do so `empties` it of generations, and `belay run` comes first. */
int cache_claim(const char *directory, uint64_t start, bool empties, struct reason *why);
/* Frees the room of its packs, at the end of a start. */
void cache_leave(const char *directory);

int cache_upload(const char *directory, uint32_t generation, const struct manifest_part *parts, size_t count,
                 _Atomic uint64_t *progress, struct reason *why);
/* After a commit: takes the manifest's text, and drops what is of no more use. A failure costs only room. */
void cache_note_commit(const char *directory, const char *text, size_t length, struct undo_position oldest);
/* Gets a generation's manifest, and what these ranks need of it. */
int cache_download(const char *directory, const struct manifest *own, uint32_t first_rank, uint32_t end_rank,
                   struct reason *why);
