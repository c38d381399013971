/* Wire frames: another daemon, which has the key, sends any records. */
#include "tests/fuzz/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    rig_open();
    while (input.left > 0) {
        uint64_t body[UINT8_MAX + 1];
        uint8_t type = take_byte(&input), shape = take_byte(&input), words = take_byte(&input);
        take(&input, body, words * sizeof(*body));
        if (shape & 0x80) /* a hash, which no fuzzer would guess */
            body[0] = rig.job->start;
        if (shape & 0x40) /* as the rank would */
            memset(rig.port->inbox->unbacked, 0, sizeof(rig.port->inbox->unbacked));
        rig_receive(type, shape & 3, body, words * sizeof(*body));
        rig_turn();
    }
    rig_close();
    return 0;
}
