/* A job whose checkpoints are in a bucket. Each of its hosts has a directory of its own in the place of the
 * shared one (store_bucket_of()), and the objects have the names that the files have there. A node uploads
 * its files, and `belay run` commits them by uploading the manifest. Undo logs stay on their hosts.
 *
 * This is the part of `belay`. cache.h has a node's. All these block.
 */
#pragma once

#include "proto/image/manifest.h"

#define BUCKET_SCHEME "s3://"
/* Marks, which are small files that `belay run` keeps beside the generations. */
#define MARK_FINISHED "finished"
#define MARK_BEGINNING \
    "undo/beginning" /* names the job whose logs reach back to its beginning, for --resume */

bool bucket_is_url(const char *text);
/* Gives this host's directory for a URL, below `root`; or for a NULL one, below the user's own. */
int bucket_directory(const char *url, const char *root, char directory[PATH_MAX], struct reason *why);
/* The name of a generation's file in the directory. */
void bucket_name(char name[PATH_MAX], uint32_t generation, const char *part);

/* Has the directory say which of a script's steps there are, and which have finished. */
int bucket_pull_steps(const char *directory, struct reason *why);
/* Gives the directory the bucket's manifests and marks, and no others. */
int bucket_pull(const char *directory, struct reason *why);
/* Makes the bucket's mark what the directory's is, which may be absent. */
int bucket_push_mark(const char *directory, const char *name, struct reason *why);

/* Whether the bucket has all of the generation's files, by their lengths. */
int bucket_check(const char *directory, const struct manifest *manifest, struct reason *why);
/* Downloads those that the directory lacks. */
int bucket_fetch(const char *directory, const struct manifest *manifest, struct reason *why);

/* These need the lock. After a commit that has failed, the bucket may have the manifest all the same. So the
 * first must succeed before that generation's number is used again. */
int bucket_withdraw(const char *directory, uint32_t generation, struct reason *why);
int bucket_commit(const char *directory, const struct manifest *manifest, struct reason *why);
/* Removes all but the newest `keep` generations, and all that none of those needs. */
void bucket_prune(const char *directory, uint32_t keep);
