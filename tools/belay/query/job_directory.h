/* Finding a job's checkpoints from what a user has typed. */
#pragma once

#include "proto/base/text.h"

#include <limits.h>

/* Where step `number` of a job script keeps its checkpoints, from 1 on. */
void job_directory_of_step(const char *directory, uint32_t number, char path[PATH_MAX]);
/* Makes it that of the last step that has begun. */
void job_directory_follow_steps(char directory[PATH_MAX]);

/* `given` is a directory or a job's name. What is neither is taken for a directory. It exits if several jobs
 * here have that name. */
const char *job_directory_find(const char *given);

/* As bucket_directory(), with links resolved. It exits if the URL is bad. */
void job_directory_of_bucket(const char *url, const char *root, char directory[PATH_MAX]);
/* For messages: the directory, or the URL that it stands in for. It lasts until the next call. */
const char *job_directory_name(const char *directory);
