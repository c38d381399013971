/* What the libFuzzer targets share. tests/system/test_fuzz.py builds and runs them. */
#pragma once

#include "proto/base/macros.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
    const uint8_t *data;
    size_t left;
};

/* Pads with zeros at the end of the input. */
static inline void take(struct input *input, void *bytes, size_t length)
{
    size_t there = min_u64(length, input->left);
    memset(mempcpy(bytes, input->data, there), 0, length - there);
    input->data += there;
    input->left -= there;
}

static inline uint8_t take_byte(struct input *input)
{
    uint8_t byte;
    take(input, &byte, 1);
    return byte;
}

static inline void require(bool condition)
{
    if (!condition)
        abort();
}
