/* The byte stream between `belay run` and a node's ckptd. A frame is a header and up to CHANNEL_BODY_MAX
 * bytes. In a large job, relays carry it (ckptd/relay/router.h).
 *
 *     run                          ckptd
 *        <-- the banner --                 whatever a login script printed comes before it
 *        -- SETUP -->     <-- HELLO --     finds or starts the daemon
 *        -- START -->     <-- READY --     registers the job; on a restart, checks and loads its images
 *        -- PUT_BACK -->  <-- READY --     on a restart: the first node, and then the others
 *        -- GO -->                         once every node is ready
 *                         <-- DONE --      its ranks have ended, but its daemon may still be needed
 *        -- CLOSE -->     <-- FINISHED --  once every node is done. FINISHED may also come at any time
 *
 * ckptd/move/move.h has the steps of a move.
 */
#pragma once

#include "proto/control/control.h"
#include "proto/image/manifest.h"
#include "proto/launch/call_back.h"
#include "proto/launch/code_group.h"
#include "proto/launch/programs.h"

#include <signal.h>
#include <string.h>

#define CHANNEL_VERSION 9
#define CHANNEL_BANNER "\nbelay-ckptd is here\n"
#define CHANNEL_BODY_MAX (64 * MIB) /* above any command line that Linux accepts, and any job's PMI keys */
#define CHANNEL_INPUT_MAX (32 * KIB)
#define CHANNEL_CLOSE_SECONDS 5 /* for a node to end in. It is longer than the ranks' grace */
#define EVERY_LINE UINT16_MAX
#define LEASE_RENEWALS 4 /* in the length of one */
/* ckptd's descriptors. One that a launcher has started has its channel on stdin and stdout at first. */
#define CHANNEL_FD 3
#define CHANNEL_LOCK_FD \
    4 /* the directory's lock (or /dev/null), which ckptd keeps until its ranks are dead */
#define CHANNEL_OUT_FD 5

/* "value" is the header's; the rest is the body. */
enum channel_type {
    /* To ckptd. */
    CHANNEL_SETUP =
        1, /* value: CHANNEL_VERSION; the time, as in LEASE; then for an heir, strings: a variable, and the
              arguments of a `belay` to start. Shared: channel_setup, then for one that a launcher has
              started, strings: the working directory and the environment */
    CHANNEL_START,  /* channel_place. Shared: channel_start, the layout, then strings: the local directory or
                       "", and the programs */
    CHANNEL_SHARED, /* a zstd frame: the part of the frames that follow which is the same for all nodes */
    CHANNEL_PARTS, /* value: a generation, which is the one to restore or to build on; the manifest_parts that
                      its ranks may need */
    CHANNEL_PUT_BACK,    /* the first ranks of the nodes that have gone before and may share files with it */
    CHANNEL_GO,          /* channel_ports, for each node of its code group */
    CHANNEL_CLOSE,       /* value: enum copies_verdict */
    CHANNEL_INPUT,       /* bytes for rank 0; none at the end of input */
    CHANNEL_SIGNAL,      /* value: pass this signal on */
    CHANNEL_TERMINATE,   /* value: end the job with this signal */
    CHANNEL_HOLD_OUTPUT, /* value: whether its reader has fallen behind, so that ranks must wait */
    CHANNEL_FOLLOW,      /* another node is ending the job */
    CHANNEL_CHECKPOINT,  /* take one. value: whether the job is to stop there */
    CHANNEL_PREPARED,    /* value: the attempt; channel_answer with the generation */
    CHANNEL_COMMITTED,   /* value: the attempt; channel_answer */
    CHANNEL_FLUSH_FIRST, /* value: the attempt. Copy its files to the directory, and say STORED again, of none
                          */
    CHANNEL_LEASE,       /* when it was sent, in nanoseconds of CLOCK_BOOTTIME */
    CHANNEL_REPLAY,      /* every undo log has been flushed. value: whether that was for CAUGHT_UP */
    CHANNEL_FORGET_FILES, /* no checkpoint has been committed, so changes need no longer be recorded */
    CHANNEL_DUE,          /* when the next checkpoint is, in seconds since 1970 as an int64_t; 0 for never */
    CHANNEL_MANIFEST,  /* before COMMITTED, with a bucket: the oldest generation's undo_position, and the text
                        */
    CHANNEL_MOVE_PLAN, /* value: the move's number; channel_move. Shared: the layout that the job will have */
    CHANNEL_MOVE_BEGIN,  /* to the first node */
    CHANNEL_MOVE_LEAVE,  /* to the node that is left */
    CHANNEL_MOVE_SWITCH, /* to the others */
    CHANNEL_MOVE_OFF,
    CHANNEL_KEYS,   /* PMI's keys and values, as strings. value: their page, or NO_PAGE */
    CHANNEL_PAGES,  /* channel_pages. From now on it must ask for keys */
    CHANNEL_STAGES, /* on a restart: a byte for each of its ranks, which is its pmi_stage */

    /* To the router that has the line's branch. */
    CHANNEL_CALL, /* strings: ckptd's path, and the command that gives a shell on its host, if it needs one */
    CHANNEL_MEMBER,    /* value: whether it gets the frames for every line. Leases it gets in any case */
    CHANNEL_HANG_UP,   /* on its ckptd, whose launcher is killed */
    CHANNEL_CUT,       /* the same for its relay */
    CHANNEL_RELAY,     /* value: CHANNEL_VERSION; channel_relay. Shared: as for SETUP, which follows */
    CHANNEL_ROLL_CALL, /* to every relay */

    /* From routers. */
    CHANNEL_ANSWERED, /* the banner has come */
    CHANNEL_PRESENT,  /* from a relay, at its start and after each ROLL_CALL. value: its port */
    CHANNEL_CLOSED,   /* channel_closed */

    /* To `belay run`. */
    CHANNEL_HELLO,        /* channel_hello, then why it has no verbs */
    CHANNEL_READY,        /* channel_ports */
    CHANNEL_STARTED,      /* value: the ranks' process group */
    CHANNEL_OUTPUT,       /* value: 1 or 2; bytes */
    CHANNEL_INPUT_WANTED, /* send one INPUT */
    CHANNEL_NOTICE,       /* value: channel_scope; text for the user */
    CHANNEL_PREPARE, /* value: the attempt. Once all have asked, make a directory for the next generation. */
    CHANNEL_TIES,    /* value: the attempt; its channel_ties, if it has any, before STORED */
    CHANNEL_COST,    /* value: the attempt; channel_cost, before STORED */
    CHANNEL_STORED,  /* value: the attempt; a manifest_part for each file that its ranks need, all of them
                        durable */
    CHANNEL_ENDED,   /* value: the attempt. Its part in the checkpoint is over, committed or not */
    CHANNEL_FAILED,  /* value: an exit status for the job; channel_failure */
    CHANNEL_ENDING,  /* it is ending the job. value: whether a node is lost, so that none is to be waited for
                      */
    CHANNEL_DONE,
    CHANNEL_LOADING,   /* channel_loading, now and then until READY */
    CHANNEL_DAMAGED,   /* it is about to fail, and another generation might do better */
    CHANNEL_FINISHED,  /* its ranks' counters */
    CHANNEL_ALIVE,     /* answers a LEASE */
    CHANNEL_SUSPECT,   /* value: a node that its daemon cannot reach; or this one, which is of no more use */
    CHANNEL_RANK_DIED, /* value: the rank, which waits for REPLAY; text that says how */
    CHANNEL_CAUGHT_UP, /* value: the rank, which waits for REPLAY again */
    CHANNEL_REPLAYED,  /* value: the rank, whose replay has been found sound */
    CHANNEL_CHANGES,   /* channel_changes. value: whether they are a replay's */
    CHANNEL_FORCED,    /* text: an objection that --force has overruled; or if value is set, what was done */
    CHANNEL_PREEMPTED, /* value: the signal that it or a rank has had */
    CHANNEL_OBSTACLE,  /* text: what keeps the job from being saved. value: obstacle_kind */
    CHANNEL_NOT_STOPPED, /* the checkpoint at which the job was to stop has failed */
    CHANNEL_INPUT_KEPT,  /* the bytes of INPUT that the checkpoint under way covers, as a uint64_t */
    CHANNEL_MOVE_STEP,   /* value: its number; channel_move_step */
    CHANNEL_MOVE_FAILED, /* value: its number; channel_move_failure */
    CHANNEL_KEYS_WANTED, /* value: their page */
    CHANNEL_PMI_STATE,   /* from the first node of a restart: the STAGES of all ranks, and then all KEYS */

    /* Both ways. `belay run` passes these on. */
    CHANNEL_BARRIER,      /* a node is in PMI's, and has put these KEYS; and then all are */
    CHANNEL_SURVEY,       /* the first node's undo_survey; and to each of the others, what concerns it */
    CHANNEL_DOUBTS,       /* for the first node, from another before its READY: see ckptd/files/plan/plan.h */
    CHANNEL_NEVER_JOINED, /* value: a rank that has exited without MPI_Init */
    /* Before a restart loads: a node has copied what its disk had, and then all have. value: gather_flag, and
     * then all those that any has given. */
    CHANNEL_GATHERED,
    CHANNEL_INPUT_REWIND, /* ckptd asks for stdin from the last checkpoint on, which follows the answer */
    CHANNEL_INQUIRY,      /* inquiry_name */
    CHANNEL_FINDINGS,     /* inquiry_name, and one node's findings */
    CHANNEL_HALTED, /* the job has stopped at a checkpoint, which a daemon that is replaced just then may not
                       tell */
    CHANNEL_TICKET, /* ckptd asks for the next, and gets it as a uint64_t. They order the undo logs' records
                     */
    CHANNEL_SCRATCH_SAVED, /* value: the attempt. A node has stored its scratch files, and then all have */
    CHANNEL_FLUSH_FILES,   /* value: a round. ckptd is to flush its undo log, and then it has */

    CHANNEL_TYPE_END,
};

struct channel_setup {
    uint32_t wants_card;
    uint32_t lease_ms; /* or 0 for none */
    int64_t sent_at;   /* from the frame itself */
    /* For a job in a container. */
    char container[CONTAINER_MAX]; /* as in job_settings */
    char home[PATH_MAX], directory[PATH_MAX], local_root[PATH_MAX];
};

struct channel_relay {
    uint32_t first, end; /* its own line, and the end of those below it */
    uint32_t fan_out;
    uint32_t calls_back; /* those below it do */
    struct call_back_terms call_back;
};

struct channel_closed {
    uint32_t end;        /* of the lines that have closed with it */
    int32_t pid, status; /* of its launcher, or of its ckptd if it has none; or zeros */
    int32_t error;       /* if that could not be started */
};

struct channel_hello {
    struct node_card card;
    uint64_t machine;               /* the same for nodes that share their CPUs, as network namespaces do */
    uint64_t host, boot;            /* see file_state.h */
    uint32_t objects[OBJECT_KINDS]; /* how many it has of each */
};

enum files_flag {
    FILES_RECORDED = 1, /* from the start, and not from the first checkpoint */
    FILES_PUT_BACK = 2,
    FILES_FORCED = 4,
};

enum gather_flag {
    GATHER_LACKS = 1,   /* something that it needs */
    GATHER_IS_LAST = 2, /* `belay run` is to check that the directory has it all */
};

/* Whether the nodes' own disks hold anything that the job's directory lacks. */
enum copies_verdict {
    COPIES_UNKNOWN,
    COPIES_NEEDED,
    COPIES_SPARE,
};

struct channel_place {
    uint32_t node;
    /* Of all the job's nodes on this one's machine. */
    uint32_t machine_nodes;
    uint32_t machine_ranks;
    uint32_t machine_ranks_before; /* this node's */
};

struct channel_start {
    struct binding_policy binding;
    uint32_t reports_bindings;
    char tag[TAG_MAX];
    uint32_t stdin_is_file; /* rank 0 reads ckptd's own stdin, so that its offset is saved */
    uint32_t layout_bytes;
    uint32_t gathers; /* the generation is not all in the directory yet */
    uint32_t files_flags;
    uint32_t first_start; /* with a bucket: logs of earlier starts are another job's; or 0 */
    uint32_t arrives;     /* its ranks come from the node whose place it takes */
    uint64_t start;       /* its first layout's, which names the nodes' own directories */
    uint64_t lock_token;  /* or 0 */
    struct job_site site;
    struct {
        struct rank_ties ties;
        uint32_t undo_start, undo_epoch;
        uint64_t start;
        char copies_root[PATH_MAX];
    } restored;             /* from the manifest of the generation to restore */
    uint64_t log_bytes;     /* for each rank of a job with JOB_LOGGED; 0 leaves it to the node */
    uint64_t buffer_bytes;  /* for each process's changed pages; 0 for the default */
    struct control_job job; /* on a restart, `generation` is the one to restore */
};

/* The value of CHANNEL_OBSTACLE. */
enum obstacle_kind {
    OBSTACLE_SIGHTED,
    OBSTACLE_MET,       /* by an attempt */
    OBSTACLE_FINISHING, /* the same, and it was a rank's end */
};

#define NO_PAGE (-1)

/* A job with many of PMI's keys has them in pages, by their hashes. Pages get new numbers when keys are
 * added. */
struct channel_pages {
    int32_t first;
    uint32_t count;
};

static inline int32_t page_of_key(struct channel_pages pages, const char *key)
{
    return pages.first + (int32_t)(XXH3_64bits(key, strlen(key)) % pages.count);
}

/* Where a ckptd takes other ckptds' calls, at each of its node's addresses. 0 where it has none. */
struct channel_ports {
    uint16_t ports[NODE_ADDRESSES_MAX];
};

struct channel_move {
    uint32_t node; /* whose place another takes */
    uint32_t copies_ahead;
    uint32_t keeps_machine, reserved;
    struct channel_ports ports; /* of the other */
};

enum move_step {
    MOVE_PLANNED, /* the node has a standby */
    MOVE_SENT,    /* all is with the new node, or on its way */
    MOVE_ARRIVED, /* the new node's processes are ready to go on */
    MOVE_LEFT,
    MOVE_SWITCHED,
};

struct channel_move_step {
    enum move_step step;
    /* For MOVE_LEFT. */
    uint64_t bytes_ahead, bytes_stopped; /* that were sent while the job ran, and while it stood still */
    uint32_t is_tracked;
    uint32_t has_outrun; /* its memory changed faster than it could be sent */
};

struct channel_move_failure {
    int32_t error; /* -ERESTART if it may work without copying ahead */
    uint32_t refuses_to_leave;
    struct reason why;
};

struct channel_loading {
    uint64_t done, total; /* bytes of its ranks' memory */
};

/* How many files have been put back, restored, cut back and removed; and how many that has displaced. */
struct channel_changes {
    uint32_t counts[4], displaced;
};

/* See proto/image/ties.h. */
struct channel_tie {
    uint32_t process, rank; /* a rank and the one before it, or a spawned process and the rank that has it */
};

struct channel_cost {
    int64_t lost_ms; /* by each of the node's ranks: the pause, and its share of ckptd's time on the CPUs */
    uint32_t stops;
    uint32_t lacks_parity; /* which it was to keep for others */
};

struct channel_answer {
    int32_t result; /* or a negative errno */
    uint64_t lock_token;
    struct reason why;
};

/* Whether a message needs its node's name put before it. */
enum channel_scope {
    SCOPE_NODE,
    SCOPE_JOB,
};

enum failure_kind {
    FAILURE_MAY_FOLLOW, /* a rank has exited with an error, perhaps because it saw another die */
    FAILURE_DELIBERATE,
    FAILURE_ACCIDENT, /* neither the program nor the user chose it, so another try may go better */
};

struct channel_failure {
    uint32_t scope, kind;
    struct reason why;
};

/* The job's status after `belay checkpoint --stop`: EX_TEMPFAIL, "try again later". */
#define EXIT_STOPPED 75

/* Those that ask for that. */
static inline const sigset_t *preemption_signals(sigset_t *signals)
{
    sigemptyset(signals);
    sigaddset(signals, SIGTERM);
    sigaddset(signals, SIGUSR1);
    return signals;
}

struct channel_header {
    uint16_t type;
    uint16_t line; /* 0, except to and from a relay */
    int32_t value;
    uint32_t length;
};

struct channel_frame {
    uint32_t type;
    int32_t value;
    uint32_t length;
    char *body; /* followed by a NUL; the receiver frees it */
    uint32_t line;
};

/* These block, and are for ckptd, which ignores SIGPIPE. */
int channel_send(int fd, enum channel_type type, int value, const void *body, size_t length);
/* -ECONNRESET at the end of the stream. */
int channel_receive(int fd, struct channel_frame *frame);
