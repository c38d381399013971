/* Before anything is touched: whether this machine can take the images. */
#pragma once

#include "ckptd/store/recipes.h"

int restore_check(const struct recipes *recipes, struct reason *why);

bool restore_has_own_vdso(const struct prologue *prologue);
