/* The files of ranks that live on while another is replayed. Nothing may cut those back. */
#pragma once

#include "ckptd/restore/put_back.h"
#include "proto/journal.h"

/* Sends CHANNEL_FILES: what this node's living ranks have open or mapped, or have written since the cut. */
void live_files_report(uint32_t cut);

/* Takes all nodes' reports. */
void live_files_set(const char *paths, size_t length);

/* Puts a dead rank's own files back as they were at the cut. `recipes` is NULL for the job's beginning. If
 * its replay would harm a file that live ranks share, it fails with nothing touched. */
int live_files_put_back(uint32_t rank, const struct recipes *recipes, uint32_t cut, struct reason *why);
