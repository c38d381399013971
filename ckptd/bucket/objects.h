/* The objects below a directory's prefix, under the names that its files have. All these block. */
#pragma once

#include "ckptd/files/base/map.h"
#include "proto/base/text.h"

/* Adds each name to the map, with its length as a uint64_t. */
int objects_list(const char *directory, struct map *found, struct reason *why);
/* From and to the file of that name, which gets its name only when it is whole. `progress` may be NULL. */
int object_upload(const char *directory, const char *name, _Atomic uint64_t *progress, struct reason *why);
int object_download(const char *directory, const char *name, uint64_t bytes, _Atomic uint64_t *progress,
                    struct reason *why);
/* It need not be there. */
int object_remove(const char *directory, const char *name, struct reason *why);
/* Frees the parts of packs whose uploads were cut off, which cost money and are in no listing. */
void objects_abort_uploads(const char *directory);
