/* One request to S3, signed and tried again as S3's manual asks. It blocks, and any thread may make one.
 *
 * libcurl is loaded on first use, so other jobs need none. Its own signing came too late for RHEL 8 and 9.
 */
#pragma once

#include "proto/base/text.h"

#define ETAG_MAX 128

struct s3_request {
    const char *method;
    const char *directory; /* see store_bucket_of() */
    const char *name;      /* of an object in that; NULL for the bucket itself */
    const char *query;     /* in canonical form: encoded, sorted, and each with its "="; or NULL */
    const char *header;    /* or NULL */

    /* What a PUT or POST sends: these bytes, or if they are NULL that part of the file. A GET with a length
     * asks for that part of the object, and writes it to the same place in the file. */
    const void *bytes;
    int fd;
    uint64_t offset, length;
    _Atomic uint64_t *progress; /* counted up, or NULL */

    /* Results. The caller frees `answer`, whatever it returns. */
    char *answer;
    size_t answer_length;
    char etag[ETAG_MAX];
};

/* Reads the environment and loads libcurl, unless that has been done. */
int s3_prepare(struct reason *why);
/* -ENOENT if there is no such object, and -EEXIST if a condition does not hold. */
int s3_perform(struct s3_request *request, struct reason *why);
/* A thread keeps its connection until it ends or calls this, and a child would inherit that. */
void s3_hang_up(void);

/* Percent-encodes all but the unreserved characters, and slashes if it `keeps_slashes`. */
void s3_encode(char *target, size_t capacity, const char *text, bool keeps_slashes);
/* Gives the text of the next element of this name in an answer, and returns what follows that; or NULL. */
const char *s3_element(const char *xml, const char *name, char *text, size_t capacity);
