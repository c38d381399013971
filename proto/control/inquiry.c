#include "proto/control/inquiry.h"

#include "proto/base/io.h"
#include "proto/base/list.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define DUMP_PATIENCE_MS 3000
#define FIXED_BYTES offsetof(struct control_message, text)

struct open_inquiry {
    struct list link;
    uint32_t number, kind;
    uint32_t awaited;
    int file, pipe;
    int64_t opened_at;
};

static struct list inquiries = {&inquiries, &inquiries};

void finding_write(FILE *stream, const struct control_message *message)
{
    fwrite(message, FIXED_BYTES + strlen(message->text) + 1, 1, stream);
}

bool finding_read(FILE *stream, struct control_message *message)
{
    if (fread(message, FIXED_BYTES, 1, stream) != 1)
        return false;
    message->fd_count = 0;
    if (message->type == CONTROL_JOB_INFO || message->type == CONTROL_OUTCOME)
        message->job.name[JOB_NAME_MAX - 1] = '\0';
    for (size_t at = 0; at < sizeof(message->text); at++) {
        int byte = fgetc(stream);
        message->text[at] = (char)byte;
        if (byte <= 0)
            return byte == 0;
    }
    return false;
}

static void close_inquiry(struct open_inquiry *inquiry)
{
    close_fd(&inquiry->file);
    close_fd(&inquiry->pipe);
    list_remove(&inquiry->link);
    free(inquiry);
}

void inquiry_write_hosts(int file, const struct inquiry_hosts *hosts)
{
    struct control_message message;
    control_init(&message, CONTROL_MOVE);
    for (int i = 0; hosts && i < 2; i++) {
        copy_text(message.text, NODE_NAME_MAX, i == 0 ? hosts->from : hosts->to);
        write_fully(file, &message, FIXED_BYTES + strlen(message.text) + 1);
    }
}

static void read_hosts(int file, struct inquiry_hosts *hosts)
{
    char bytes[2 * (FIXED_BYTES + NODE_NAME_MAX)];
    ssize_t length = pread(file, bytes, sizeof(bytes), 0);
    FILE *stream = length > 0 ? fmemopen(bytes, (size_t)length, "r") : NULL;
    struct control_message message;
    for (int i = 0; stream && i < 2 && finding_read(stream, &message); i++)
        copy_text(i == 0 ? hosts->from : hosts->to, NODE_NAME_MAX, message.text);
    if (stream)
        fclose(stream);
}

struct inquiry_name inquiry_open(uint32_t origin, uint32_t kind, int file, int pipe, uint32_t node_count)
{
    static uint32_t last_number;
    LIST_FOR_EACH (node, &inquiries) {
        struct open_inquiry *old = (struct open_inquiry *)node;
        if (inquiry_is_for_all(old->kind) && clock_now() - old->opened_at > INQUIRY_PATIENCE)
            close_inquiry(old);
    }
    struct inquiry_name name = {origin, ++last_number, .kind = kind};
    if (kind == INQUIRY_MOVE)
        read_hosts(file, &name.hosts);
    fcntl(file, F_SETFL, O_APPEND | O_NONBLOCK);
    struct open_inquiry *inquiry = malloc(sizeof(*inquiry));
    if (inquiry) {
        *inquiry = (struct open_inquiry){
            .number = name.number, kind, inquiry_is_for_all(kind) ? node_count : 1, file, pipe, clock_now()};
        list_append(&inquiries, &inquiry->link);
    } else {
        close_fd(&file);
        close_fd(&pipe);
    }
    return name;
}

void inquiry_deliver(const char *body, size_t length)
{
    struct inquiry_name name = {0};
    memcpy(&name, body, min_u64(length, sizeof(name)));
    LIST_FOR_EACH (node, &inquiries) {
        struct open_inquiry *inquiry = (struct open_inquiry *)node;
        if (inquiry->number != name.number || length < sizeof(name))
            continue;
        write_fully(inquiry->file, body + sizeof(name), length - sizeof(name));
        fdatasync(inquiry->file); /* the tool may be on another host */
        /* Whoever has stopped a job waits on, until the origin has exited. */
        if (--inquiry->awaited == 0 && inquiry->kind != INQUIRY_STOP)
            close_inquiry(inquiry);
    }
}

/* The rank writes to a memfd, so that a slow reader never holds it up. */
static int ask_for_dump(int daemon, struct control_message *message, int text, struct reason *why)
{
    int done[2];
    if (text < 0 || pipe2(done, O_CLOEXEC) < 0)
        return fail_errno(why, "cannot make room for the answer");
    control_add_fd(message, text);
    control_add_fd(message, done[1]);
    int error = control_call(daemon, message, why);
    close(done[1]);
    if (error == 0 && poll(&(struct pollfd){.fd = done[0]}, 1, DUMP_PATIENCE_MS) != 1)
        error = fail(why, -ETIMEDOUT, "it does not answer; is it stopped?");
    close(done[0]);
    return error;
}

static void dump_rank(int daemon, const struct control_message *job, uint32_t rank, FILE *findings)
{
    struct reason why;
    struct control_message message = *job;
    message.type = CONTROL_DUMP;
    message.rank = rank;
    int text = memfd_create("belay-dump", MFD_CLOEXEC);
    int error = ask_for_dump(daemon, &message, text, &why);
    control_init(&message, CONTROL_DUMP);
    control_set_error(&message, error, why.text);
    message.rank = rank;
    if (error < 0)
        finding_write(findings, &message);
    struct stat status = {0};
    fstat(text, &status);
    off_t end = status.st_size - (off_t)sizeof(message.waits);
    if (pread(text, &message.waits, sizeof(message.waits), end) < 0 || message.waits.magic != WAITS_MAGIC) {
        message.waits = (struct rank_waits){0};
        end = status.st_size;
    }
    for (ssize_t at = 0, got;
         error == 0 &&
         (got = pread(text, message.text, min_u64(sizeof(message.text) - 1, (uint64_t)(end - at)), at)) > 0;
         at += got) {
        message.text[got] = '\0';
        finding_write(findings, &message);
    }
    close_fd(&text);
}

int inquiry_ask(int daemon, const struct control_message *job, uint32_t kind, struct reason *why)
{
    struct control_message request = *job;
    request.type = inquiry_is_for_all(kind) ? CONTROL_STATUS : CONTROL_CHECKPOINT;
    request.job.flags = kind == INQUIRY_STOP ? JOB_STOP : kind == INQUIRY_STATUS ? JOB_WITH_OUTLOOK : 0;
    return kind == INQUIRY_DUMP ? 0 : control_tell(daemon, &request, why);
}

/* Returns the error of the daemon's last word. */
static int copy_answers(int daemon, const struct inquiry_part *part, FILE *findings, struct reason *why)
{
    struct control_message message;
    uint32_t patience_ms = inquiry_is_for_all(part->kind) ? CONTROL_PATIENCE_MS : CONTROL_FOREVER;
    int error;
    while ((error = control_receive_within(daemon, &message, patience_ms, why)) == 0 &&
           message.type != CONTROL_REPLY) {
        if (message.type == CONTROL_NODE_INFO && part->node[0] != '\0')
            copy_text(message.text, sizeof(message.text), part->node);
        finding_write(findings, &message);
        if (message.type == CONTROL_OUTCOME)
            return 0;
    }
    return error < 0 ? error : fail(why, message.error, "%s", message.text);
}

int inquiry_answer(int daemon, const struct inquiry_part *part, FILE *findings, struct reason *why)
{
    for (uint32_t rank = part->first_rank; part->kind == INQUIRY_DUMP && rank < part->end_rank; rank++)
        dump_rank(daemon, part->job, rank, findings);
    int error = part->kind == INQUIRY_DUMP ? 0 : copy_answers(daemon, part, findings, why);
    if (error < 0 || part->kind != INQUIRY_STATUS)
        return error;
    struct control_message request;
    control_init(&request, CONTROL_NODE_STATUS);
    return (error = control_tell(daemon, &request, why)) < 0 ? error
                                                             : copy_answers(daemon, part, findings, why);
}
