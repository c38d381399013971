/* The erasure code across a group's own disks, which is Reed-Solomon with a Cauchy matrix.
 *
 * A member's **load** is those of its files that the job's directory lacks, one after another. It is cut into
 * `data` equal segments. A group has a **stripe** for each member. Stripe s has a parity file on each of the
 * members s to s + parity - 1, and segment d of member s + parity + d. So each stripe has just one thing on
 * each disk. Shorter segments count as filled up with zeros.
 */
#pragma once

#include "ckptd/store/deposit.h"
#include "ckptd/store/mirror.h"
#include "proto/launch/code_group.h"

#define CODE_MAGIC 0x65646f63796c62ULL /* "blycode" */
#define CODE_VERSION 1
#define CODE_BLOCK_BYTES (256 * KIB)
#define CODE_DATA_MAX (CODE_GROUP_MAX - CODE_PARITY_MAX)
#define CODE_PREFIX "code-"

/* One node's, in one generation. */
struct node_files {
    uint32_t generation, count;
    struct manifest_part parts[DEPOSIT_PARTS_MAX + 1];
};

/* A parity file begins with it. */
struct code_header {
    uint64_t magic;
    uint32_t version;
    struct code_group group;
    uint32_t stripe, row;
    struct node_files loads[CODE_DATA_MAX]; /* that its segments are of */
};

uint64_t code_segment_bytes(const struct node_files *load, uint32_t data);
/* The longest of the stripe's segments. */
uint64_t code_parity_bytes(const struct code_header *header);
void code_name(char name[PART_NAME_MAX], struct code_group group, uint32_t stripe, uint32_t row);

/* Gives a block of a segment. Returns 0 or a negative errno. */
int code_read(const char *directory, const struct node_files *load, uint32_t data, uint32_t segment,
              uint64_t at, unsigned char *block);
/* From a block of each segment. */
void code_encode(const struct code_header *header, unsigned char **blocks, unsigned char *parity);

/* In a directory that has all that is left of a generation, parity files too: makes the files that it lacks,
 * as far as those allow, and removes them. */
int code_rebuild(const char *directory, uint32_t generation, struct reason *why);
