/* libclient/core/gate.h: the application and the service thread are never both inside, each sees the other's work,
 * and neither waits for ever. With -DNO_MEMBARRIER or -DNO_SECOND_LOOK it must fail. */
#include "store_buffer.pml"

#define INSIDE 0
#define STATE 1 /* stands for all that the gate guards */
#define TURNS 3

bool wanted;
bool is_asleep; /* in futex_wait() on the flags */
byte holders, changes;

active proctype application() {
    byte turn;
    for (turn : 1 .. TURNS) {
        store(INSIDE, 1);
        do
        :: !wanted -> break
        :: wanted ->
            store(INSIDE, 0);
            atomic { drained; is_asleep = wanted } /* the kernel fences, and compares */
            !is_asleep;
            memory[INSIDE] = 1;
#ifdef NO_SECOND_LOOK
            break
#endif
        od;
        holders++;
        assert(holders == 1 && load(STATE) == changes);
        changes++;
        store(STATE, changes);
        holders--;
        store(INSIDE, 0)
    }
}

active proctype service() {
    byte turn;
    for (turn : 1 .. TURNS) {
        wanted = true;
#ifndef NO_MEMBARRIER
        drained;
#endif
        if
        :: memory[INSIDE] == 0 ->
            holders++;
            assert(holders == 1 && memory[STATE] == changes);
            changes++;
            memory[STATE] = changes;
            holders--
        :: memory[INSIDE] == 1 /* its deadline passes */
        fi;
        wanted = false;
        is_asleep = false
    }
}
