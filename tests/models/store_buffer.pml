/* Memory as a CPU shows it: a thread's plain stores wait in its buffer, in order, while its later loads go ahead. That
 * is the reordering which release and acquire allow, and which only a full fence forbids. One thread has a buffer: the
 * one whose fast path makes no fence. The other uses sequentially consistent operations throughout. */
#define WORDS 3
byte memory[WORDS];
chan buffer = [4] of {byte, byte};
byte newest[WORDS], waiting[WORDS];

inline store(word, value) {
    atomic { buffer ! word, value; newest[word] = value; waiting[word]++ }
}

#define load(word) (waiting[word] > 0 -> newest[word] : memory[word])

/* The thread's own fence, and the one that membarrier() has it make. */
#define drained (len(buffer) == 0)

active proctype cpu() {
    byte word, value;
end:
    do
    :: atomic { buffer ? word, value; memory[word] = value; waiting[word]--; word = 0; value = 0 }
    od
}
