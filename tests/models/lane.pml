/* One flow's hand-over between the daemons' link and a lane (daemon/engine/lanes.h), while the link, the lane
 * and either daemon may fail, and either daemon may revoke. Every frame must land once and in order, a ring must
 * never have two owners, and nothing may get stuck.
 *
 * Side 0 sends. -DNO_WAIT_FOR_TARGET, -DNO_WAIT_FOR_SOURCE and -DNO_ASKING each leave a step out. */
#define FRAMES 3
#define LANES 2
#define FAULTS 2

mtype = {
    ASKING, FLOWING, LENDING, LENT,                         /* the flow, in the source's engine */
    ABSENT, GRANTED, UP, REVOKED,                           /* the lane, in each engine */
    OPEN, OPENED, FRAME, LEND, AGREED, REFUSED, LANE_CLOSED, /* between the nodes */
    GRANT, RING, REVOKE, IS_UP, CLOSED                      /* between a daemon and its rank */
};

chan link[2] = [8] of {mtype, byte};    /* from that side */
chan to_rank[2] = [4] of {mtype, byte};
chan to_daemon[2] = [4] of {mtype, byte};
chan lane = [4] of {mtype, byte};

byte published, landed; /* the two rings, which outlive every failure */
byte granted, faults;

mtype flow = ASKING;
bool has_asked, is_open, must_answer;
byte cursor, producer, flow_lane, ring_lane;
mtype state[2] = ABSENT;
byte id[2];

byte held[2]; /* the lane that each rank has */
bool is_broken, rank_reads, rank_writes, has_told[2];
byte rank_cursor, rank_producer;

#define EMPTY(channel) do :: channel ? _, _ :: empty(channel) -> break od

inline ask() { flow = ASKING; has_asked = false }

inline revoke(side) {
    if
    :: state[side] == GRANTED || state[side] == UP -> state[side] = REVOKED; to_rank[side] ! REVOKE, id[side]
    :: else
    fi
#ifdef NO_WAIT_FOR_SOURCE
    if :: side == 0 && flow == LENT -> ask() :: else fi
#endif
}

inline drop_lane(side) {
    held[side] = 0; has_told[side] = false; is_broken = true;
    if :: side == 0 -> rank_reads = false :: else -> rank_writes = false fi
}

inline close_lane(side) { to_daemon[side] ! CLOSED, held[side]; drop_lane(side) }

inline break_link() {
    EMPTY(link[0]); EMPTY(link[1]);
    is_open = false; must_answer = false;
    if :: flow != LENT -> ask() :: else fi;
    revoke(0); revoke(1)
}

inline land(writer, frame) { assert(writer == landed && frame == landed); landed++; writer++ }

active proctype source_engine() {
    byte value;
end:
    do
    :: atomic { flow == ASKING && !has_asked -> has_asked = true; link[0] ! OPEN, 0 }
    :: atomic { flow == FLOWING && cursor < published -> assert(!rank_reads); link[0] ! FRAME, cursor; cursor++ }
    :: atomic { flow == FLOWING && cursor == published && state[0] == UP ->
                flow = LENDING; flow_lane = id[0]; link[0] ! LEND, flow_lane }
    :: atomic { link[1] ? OPENED, value -> assert(flow == ASKING); cursor = value; flow = FLOWING; value = 0 }
    :: atomic { link[1] ? REFUSED, _ -> if :: id[0] == flow_lane -> revoke(0) :: else fi; ask() }
    :: atomic { link[1] ? AGREED, value ->
                assert(value == cursor); value = 0;
                if
                :: state[0] == UP && id[0] == flow_lane -> flow = LENT; to_rank[0] ! RING, cursor
                :: else -> ask()
                fi }
    od
}

active proctype target_engine() {
    byte value;
end:
    do
    :: atomic { link[0] ? OPEN, _ -> is_open = false; must_answer = true }
    :: atomic { link[0] ? FRAME, value -> assert(is_open && !rank_writes); land(producer, value); value = 0 }
    :: atomic { link[0] ? LEND, value ->
                if
                :: id[1] == value && (state[1] == GRANTED || state[1] == UP) ->
                   ring_lane = value; is_open = false; link[1] ! AGREED, producer
                :: else -> link[1] ! REFUSED, 0
                fi;
                value = 0 }
#ifdef NO_WAIT_FOR_TARGET
#define IS_STILL_WRITTEN false
#else
#define IS_STILL_WRITTEN (state[1] != ABSENT && id[1] == ring_lane)
#endif
    :: atomic { must_answer && IS_STILL_WRITTEN && state[1] != REVOKED -> revoke(1) }
    :: atomic { must_answer && !IS_STILL_WRITTEN ->
                must_answer = false; is_open = true; producer = landed; link[1] ! OPENED, producer }
    od
}

proctype lane_keeper(bit side) {
    byte value;
end:
    do
    :: atomic { to_daemon[side] ? IS_UP, _ -> if :: state[side] == GRANTED -> state[side] = UP :: else fi }
    :: atomic { link[1 - side] ? LANE_CLOSED, value -> if :: id[side] == value -> revoke(side) :: else fi; value = 0 }
    :: atomic { to_daemon[side] ? CLOSED, _ ->
                state[side] = ABSENT; link[side] ! LANE_CLOSED, id[side];
                if
#ifdef NO_ASKING
                :: side == 0 && flow == LENT -> flow = FLOWING
#else
                :: side == 0 && flow == LENT -> ask()
#endif
                :: else
                fi }
    od
}

proctype rank(bit side) {
    byte value;
end:
    do
    :: atomic { to_rank[side] ? GRANT, held[side] }
    :: atomic { held[side] && held[1 - side] && !has_told[side] -> has_told[side] = true; to_daemon[side] ! IS_UP, 0 }
    :: atomic { to_rank[side] ? REVOKE, value -> if :: held[side] == value -> close_lane(side) :: else fi; value = 0 }
    :: atomic { held[side] && is_broken -> close_lane(side) }
    :: atomic { to_rank[side] ? RING, value ->
                if :: held[0] -> rank_reads = true; rank_cursor = value; lane ! AGREED, value :: else fi; value = 0 }
    :: atomic { side == 0 && rank_reads && rank_cursor < published -> lane ! FRAME, rank_cursor; rank_cursor++ }
    :: atomic { side == 0 && published < FRAMES -> published++ }
    :: atomic { side == 1 && held[1] && lane ? [AGREED, _] ->
                lane ? _, value; assert(!is_open && value == landed); rank_writes = true; rank_producer = landed; value = 0 }
    :: atomic { side == 1 && held[1] && lane ? [FRAME, _] -> lane ? _, value; land(rank_producer, value); value = 0 }
    od
}

/* A rank drops its lanes before it attaches to its daemon's successor. */
inline kill_daemon(side) {
    drop_lane(side); state[side] = ABSENT;
    EMPTY(to_rank[side]); EMPTY(to_daemon[side]);
    if :: side == 0 -> ask() :: else -> ring_lane = 0 fi;
    break_link()
}

init {
    atomic { run lane_keeper(0); run lane_keeper(1); run rank(0); run rank(1) }
    do
    :: atomic { granted < LANES && state[0] == ABSENT && state[1] == ABSENT ->
                granted++; is_broken = false; EMPTY(lane);
                id[0] = granted; id[1] = granted; state[0] = GRANTED; state[1] = GRANTED;
                to_rank[0] ! GRANT, granted; to_rank[1] ! GRANT, granted }
    :: atomic { faults < FAULTS ->
                faults++;
                if
                :: is_broken = true
                :: true -> revoke(0)
                :: true -> revoke(1)
                :: true -> break_link()
                :: kill_daemon(0)
                :: kill_daemon(1)
                fi }
    :: break
    od;
    timeout;
    assert(landed == FRAMES)
}
