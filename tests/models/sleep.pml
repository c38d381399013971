/* libclient/core/inbox.c and progress.c: a consumer that goes to sleep is woken for every frame, although a producer
 * whose ring is polled makes no fence. A lost wake-up leaves it asleep at the end, which Spin reports. With
 * -DNO_MEMBARRIER or -DNO_SECOND_LOOK it must fail. */
#include "store_buffer.pml"

#define PUBLISHED 0
#define FRAMES 3
#define SLEEPER 1
#define TICK 2

bool is_polled = true, doorbell;
byte sleep_word;
bool is_asleep;

active proctype producer() {
    byte frame, word;
    for (frame : 1 .. FRAMES) {
        store(PUBLISHED, frame);
        if
        :: is_polled
        :: !is_polled ->
            atomic { drained; doorbell = true } /* a locked instruction */
            atomic { word = sleep_word; sleep_word = (word & SLEEPER -> word - SLEEPER + TICK : word) }
            if
            :: word & SLEEPER -> is_asleep = false
            :: else
            fi
        fi
    }
}

byte taken;
bool is_watched = true;

inline look() {
    atomic { is_watched = is_watched || doorbell; doorbell = false }
    if
    :: is_watched && memory[PUBLISHED] > taken -> taken++; found = true
    :: else -> found = false; is_watched = is_polled
    fi
}

active proctype consumer() {
    byte word;
    bool found, was_polled;
    do
    :: taken == FRAMES -> break
    :: taken < FRAMES ->
        look();
        if
        :: found && !(sleep_word & SLEEPER) -> is_polled = true /* the ring has become busy */
        :: found
        :: !found ->
            atomic { sleep_word = sleep_word | SLEEPER; word = sleep_word }
            was_polled = is_polled;
            is_polled = false;
#ifndef NO_MEMBARRIER
            !was_polled || drained;
#endif
#ifndef NO_SECOND_LOOK
            look();
#endif
            atomic { is_asleep = !found && sleep_word == word }
            !is_asleep
        fi
    od
}
