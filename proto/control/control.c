#include "proto/control/control.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define WAIT_SLICE_MS 500
#define FIXED_BYTES offsetof(struct control_message, text)

_Static_assert(FIXED_BYTES == 208, "the fixed part is the protocol");

union fd_space {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(CONTROL_FDS_MAX * sizeof(int))];
};

void control_init(struct control_message *message, enum control_type type)
{
    memset(message, 0, FIXED_BYTES + 1);
    message->version = CONTROL_VERSION;
    message->type = (uint16_t)type;
    message->fd_count = 0;
}

void control_set_error(struct control_message *message, int error, const char *text)
{
    message->error = error;
    if (error < 0)
        copy_text(message->text, sizeof(message->text), text);
}

void control_add_fd(struct control_message *message, int fd)
{
    message->fds[message->fd_count++] = fd;
}

void control_close_fds(struct control_message *message)
{
    while (message->fd_count > 0)
        close(message->fds[--message->fd_count]);
}

int control_send(int socket, const struct control_message *message)
{
    struct iovec bytes = {(void *)message, FIXED_BYTES + strlen(message->text) + 1};
    struct msghdr packet = {.msg_iov = &bytes, .msg_iovlen = 1};
    union fd_space space = {0};
    if (message->fd_count > 0) {
        size_t length = message->fd_count * sizeof(int);
        packet.msg_control = space.bytes;
        packet.msg_controllen = CMSG_SPACE(length);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
        *rights =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(length), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), message->fds, length);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int control_tell(int socket, const struct control_message *message, struct reason *why)
{
    int error = control_send(socket, message);
    if (error == 0 || error == -EPIPE || error == -ECONNRESET)
        return 0;
    return fail(why, error, "cannot write to belayd: %s", errno_text(error));
}

static bool carries_job(unsigned type)
{
    return type == CONTROL_JOB_OPEN || type == CONTROL_STATUS || type == CONTROL_CHECKPOINT ||
           type == CONTROL_DUMP || type == CONTROL_JOB_INFO || type == CONTROL_OUTCOME ||
           type == CONTROL_ENDED || type == CONTROL_JOB_HOST || type == CONTROL_JOB_SHARE ||
           type == CONTROL_INQUIRY;
}

static bool has_right_fd_count(const struct control_message *message)
{
    switch (message->type) {
    case CONTROL_REPLY:
        return true;
    case CONTROL_ATTACH:
    case CONTROL_DUMP:
    case CONTROL_OUTBOX:
    case CONTROL_INQUIRY:
    case CONTROL_JOB_HOST:
        return message->fd_count == 2;
    case CONTROL_IMAGE:
    case CONTROL_ARENA_ADD:
    case CONTROL_JOURNAL:
    case CONTROL_JOB_SHARE:
    case CONTROL_LANE_GRANT:
        return message->fd_count == 1;
    case CONTROL_CAPTURED:
        return message->fd_count == (message->error == 0 ? 1 : 0);
    default:
        return message->fd_count == 0;
    }
}

static int validate(const struct control_message *message, size_t length, int flags, struct reason *why)
{
    if (length >= sizeof(message->version) && message->version != CONTROL_VERSION)
        return fail(why, -EPROTO, "control protocol version %u met version %u", message->version,
                    CONTROL_VERSION);
    if (flags & MSG_CTRUNC)
        return fail(why, -EMFILE,
                    "a descriptor was lost on the way; raise the limit on open files (ulimit -n)");
    bool valid = length > FIXED_BYTES && !(flags & MSG_TRUNC) &&
                 message->text[length - FIXED_BYTES - 1] == '\0' && message->type >= CONTROL_REPLY &&
                 message->type < CONTROL_TYPE_END && message->error <= 0 && message->error > -4096 &&
                 message->rank < JOB_RANKS_MAX + JOB_GUESTS_MAX && has_right_fd_count(message) &&
                 (!carries_job(message->type) || memchr(message->job.name, '\0', JOB_NAME_MAX)) &&
                 (message->type != CONTROL_BOOKMARKS || message->bookmarks.count <= CONTROL_BOOKMARKS_MAX);
    return valid ? 0 : fail(why, -EBADMSG, "a control message is malformed");
}

int control_receive(int socket, struct control_message *message, struct reason *why)
{
    struct iovec bytes = {message, FIXED_BYTES + sizeof(message->text)};
    union fd_space space;
    struct msghdr packet = {
        .msg_iov = &bytes, .msg_iovlen = 1, .msg_control = space.bytes, .msg_controllen = sizeof(space)};
    message->fd_count = 0;
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
    if (length < 0)
        return fail_errno(why, "the connection to belayd broke");
    struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        message->fd_count = (unsigned)((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(message->fds, CMSG_DATA(rights), message->fd_count * sizeof(int));
    }
    int error = length == 0 ? fail(why, -ECONNRESET, "the connection to belayd closed")
                            : validate(message, (size_t)length, packet.msg_flags, why);
    if (error < 0)
        control_close_fds(message);
    return error;
}

int control_receive_within(int socket, struct control_message *message, uint32_t patience_ms,
                           struct reason *why)
{
    message->fd_count = 0;
    for (uint32_t waited = 0; patience_ms != CONTROL_FOREVER;) {
        int slice = (int)min_u64(patience_ms - waited, WAIT_SLICE_MS);
        int ready = poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, slice);
        if (ready > 0)
            break;
        if (ready == 0 && (waited += (uint32_t)slice) == patience_ms)
            return fail(why, -ETIMEDOUT, "belayd has not answered for %u s; is it stopped?",
                        patience_ms / 1000);
    }
    return control_receive(socket, message, why);
}

int control_call_within(int socket, struct control_message *message, uint32_t patience_ms, struct reason *why)
{
    int error = control_tell(socket, message, why);
    if (error < 0 || (error = control_receive_within(socket, message, patience_ms, why)) < 0)
        return error;
    return message->error < 0 ? fail(why, message->error, "%s", message->text) : 0;
}

int control_call(int socket, struct control_message *message, struct reason *why)
{
    return control_call_within(socket, message, CONTROL_PATIENCE_MS, why);
}

int job_name_validate(const char *name, struct reason *why)
{
    if (name[0] == '\0' || strlen(name) >= JOB_NAME_MAX)
        return fail(why, -EINVAL, "a job's name must have 1 to %d bytes", JOB_NAME_MAX - 1);
    for (size_t length; *name != '\0'; name += length) {
        length = printable_length(name);
        if (length == 0 || *name == '/')
            return fail(why, -EINVAL, "a job's name must be printable UTF-8 with no slash");
    }
    return 0;
}

const char *rank_phase_name(uint32_t phase)
{
    static const char *const names[] = {"launched", "starting", "running", "finishing", "ended"};
    return phase < ARRAY_LENGTH(names) ? names[phase] : "unknown";
}

const char *checkpoint_phase_name(uint32_t phase)
{
    static const char *const names[] = {"idle",     "waiting",   "preparing",  "stopping",
                                        "draining", "capturing", "committing", "halted"};
    return phase < ARRAY_LENGTH(names) ? names[phase] : "unknown";
}
