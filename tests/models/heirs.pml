/* A supervisor and two heirs (tools/belay/supervisor/heirs.h). Any of them may stall or die at any moment, and an heir may take the
 * lock from one that is alive. Time goes in ticks, at which the kernels' timers kill.
 *
 * It checks that two never act at once, and that none acts while another's ranks can be alive.
 */
#define FENCE 3
#define LEASE 2
#ifdef NO_WAIT_FOR_SUPERVISOR
#define WAIT LEASE
#else
#ifdef NO_WAIT_FOR_LEASES
#define WAIT FENCE
#else
#define WAIT (FENCE + LEASE)
#endif
#endif
#define COUNT 3

byte holder = 0;
bool dead[COUNT], fenced[COUNT], acting[COUNT];
byte life[COUNT];   /* ticks until its timer kills it */
byte looked[COUNT]; /* ticks that are left of a look at the lock, which has yet to set the timer */
byte waiting[COUNT];
byte lease[COUNT];  /* of its ranks */

#define COUNT_DOWN(ticks) ticks = (ticks > 0 -> ticks - 1 : 0)

active proctype clock()
{
    byte i;
end:
    do
    :: d_step {
           for (i : 0 .. COUNT - 1) {
               COUNT_DOWN(life[i]); COUNT_DOWN(looked[i]); COUNT_DOWN(waiting[i]); COUNT_DOWN(lease[i]);
               dead[i] = dead[i] || (fenced[i] && life[i] == 0)
           }
           i = 0
       }
    od
}

#define RIVAL(other) (other != me && ((acting[other] && !dead[other]) || lease[other] > 0))

proctype supervisor(byte me)
{
    bool is_own;
    if
    :: me > 0 -> holder = me
    :: else
    fi;
    d_step { fenced[me] = true; life[me] = FENCE };
    /* An heir looks once more before it waits, since it may have stalled before it had a timer. */
    d_step { dead[me] = dead[me] || holder != me };
    waiting[me] = (me > 0 -> WAIT : 0);
end:
    do
    :: d_step { !dead[me] -> is_own = holder == me; looked[me] = FENCE }
    :: d_step {
           !dead[me] && is_own ->
#ifdef NO_TIME_BEFORE_LOOK
           life[me] = FENCE;
#else
           life[me] = looked[me]; dead[me] = life[me] == 0;
#endif
           is_own = false
       }
    :: d_step {
           !dead[me] && waiting[me] == 0 ->
           assert(!RIVAL(0) && !RIVAL(1) && !RIVAL(2));
           acting[me] = true;
           lease[me] = LEASE
       }
    :: dead[me] = true
    od
}

init
{
    /* The first has had the lock, and its timer, before it starts any heir. */
    atomic { run supervisor(0); fenced[0] };
    atomic { run supervisor(1); run supervisor(2) }
}
