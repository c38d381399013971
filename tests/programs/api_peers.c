/* Every rank exchanges a message with every other, round after round, and checks each byte.
 *
 *     api_peers ROUNDS LONGEST        with 0 rounds, until the file "stop" exists
 *     api_peers steps                 a round of 8 bytes for each file "go1", "go2" and so on, until "stop"
 */
#include "tests/programs/native.h"

#define WINDOW 24

static void exchange(uint64_t round, size_t longest)
{
    static struct belay_request requests[2][WINDOW];
    unsigned char *room = allocate(2 * WINDOW * longest);
    for (uint32_t first = 1; first < size; first += WINDOW) {
        uint32_t count = size - first < WINDOW ? size - first : WINDOW;
        for (int is_checking = 0; is_checking < 2; is_checking++) {
            for (uint32_t i = 0; i < 2 * count; i++) {
                uint32_t sends = i % 2, step = first + i / 2,
                         peer = (sends ? rank + step : rank + size - step) % size;
                uint64_t seed = mix(round << 40 | (uint64_t)(sends ? rank : peer) << 20 | step);
                size_t length = seed % 4 == 0 ? seed / 4 % longest + 1 : 8;
                unsigned char *bytes = room + i * longest;
                struct belay_request *request = &requests[sends][i / 2];
                if (is_checking) {
                    OK(belay_wait(request, BELAY_FOREVER));
                    CHECK(sends || (request->status.length == length && is_filled(bytes, length, seed)));
                } else if (sends) {
                    OK(start_send(peer, 1, 0, belay_bytes(fill(bytes, length, seed), length), request));
                } else {
                    OK(start_receive(peer, 1, belay_bytes(bytes, longest), request));
                }
            }
        }
    }
    free(room);
}

static void gather_over_tree(void)
{
    for (uint32_t child = 2 * rank + 1; child <= 2 * rank + 2 && child < size; child++)
        receive_bytes(child, 2, NULL, 0);
    if (rank > 0)
        send_bytes((rank - 1) / 2, 2, NULL, 0);
}

static bool share_over_tree(bool value)
{
    if (rank > 0)
        receive_bytes((rank - 1) / 2, 3, &value, sizeof(value));
    for (uint32_t child = 2 * rank + 1; child <= 2 * rank + 2 && child < size; child++)
        send_bytes(child, 3, &value, sizeof(value));
    return value;
}

static bool await_step(uint64_t round)
{
    char name[32];
    snprintf(name, sizeof(name), "go%lu", round);
    while (!file_exists(name) && !file_exists("stop"))
        usleep(10000);
    return file_exists(name);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    uint64_t rounds = strtoul(argv[1], NULL, 10);
    join_job(0);
    for (uint64_t round = 0;;) {
        gather_over_tree();
        if (rank == 0)
            printf("round %lu\n", round);
        fflush(stdout);
        round++;
        if (!share_over_tree(rank == 0 && (argc == 2    ? await_step(round)
                                           : rounds > 0 ? round <= rounds
                                                        : !file_exists("stop"))))
            break;
        exchange(round, argc == 2 ? 8 : strtoul(argv[2], NULL, 10));
    }
    gather_over_tree();
    if (rank == 0)
        puts("passed");
    OK(belay_close(endpoint, BELAY_FOREVER));
    return 0;
}
