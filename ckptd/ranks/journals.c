#include "ckptd/ranks/journals.h"

#include "ckptd/job.h"
#include "proto/shm/segment.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MEMORY_SHARE 8 /* of what is left, for all the logs of a node */
#define DEFAULT_BYTES_MAX (4 * GIB)
#define RECORDS_SHARE 4

static struct kept {
    int fd;
    struct journal *journal;
} * kept; /* by rank */

static uint64_t log_bytes;

static int make_all(struct reason *why)
{
    uint64_t records =
        1ULL << (63 - __builtin_clzl(log_bytes / RECORDS_SHARE / sizeof(struct journal_record)));
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++) {
        int fd = sealed_memfd_create("belay-journal", journal_bytes(records));
        struct journal *journal = mmap(NULL, sizeof(*journal), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (journal == MAP_FAILED)
            return fail_errno(why, "cannot make a journal for rank %u", rank);
        journal->version = JOURNAL_VERSION;
        journal->record_capacity = records;
        journal->payload_bytes = log_bytes - records * sizeof(struct journal_record);
        if (kept[rank].journal) {
            munmap(kept[rank].journal, sizeof(*journal));
            close(kept[rank].fd);
        }
        kept[rank] = (struct kept){fd, journal};
    }
    return 0;
}

int journals_open(uint64_t memory_left, struct reason *why)
{
    if (!(job.description.flags & JOB_LOGGED))
        return 0;
    log_bytes = job.log_bytes;
    if (log_bytes == 0)
        log_bytes = min_u64(memory_left / MEMORY_SHARE / (job.end_rank - job.first_rank), DEFAULT_BYTES_MAX);
    log_bytes = max_u64(log_bytes, LOG_BYTES_MIN);
    kept = must_allocate(job.description.size, sizeof(*kept));
    int error = make_all(why);
    if (error == 0)
        journals_show_daemon();
    return error;
}

int journals_renew(uint32_t attempt, struct reason *why)
{
    int error = kept ? make_all(why) : 0;
    for (uint32_t rank = job.first_rank; kept && error == 0 && rank < job.end_rank; rank++) {
        kept[rank].journal->first_usable_cut = attempt + 1;
        fail(&kept[rank].journal->why, 0, "the job has moved since its last checkpoint");
    }
    return error;
}

void journals_show_daemon(void)
{
    for (uint32_t rank = job.first_rank; kept && rank < job.end_rank; rank++) {
        struct control_message message;
        control_init(&message, CONTROL_JOURNAL);
        message.rank = rank;
        control_add_fd(&message, kept[rank].fd);
        tell_daemon(&message);
    }
}

struct journal *journal_of(uint32_t rank)
{
    return kept ? kept[rank].journal : NULL;
}
