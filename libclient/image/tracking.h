/* A process's side of proto/process/tracking.h. Its other threads are parked. */
#pragma once

#include "libclient/image/mappings/kind.h"

/* Asks whether ckptd will track this process. If not, the functions below take nothing. */
void tracking_begin(struct draft *draft);
/* Each returns the index of a new range plus one; or 0 if the snapshot is to save that memory. */
uint32_t tracking_take_mapping(struct draft *draft, const struct mapping *mapping);
uint32_t tracking_take_file(struct draft *draft, int fd, const struct stat *status);
/* Returns when ckptd has all that it needs of the ranges. */
int tracking_hand_over(struct draft *draft);

/* As in struct imager. */
void tracking_stand_still(int error);
