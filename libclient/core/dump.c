#include "libclient/core/dump.h"

#include "libclient/core/lanes.h"
#include "libclient/core/layer_messages.h"
#include "libclient/core/receive.h"
#include "proto/base/io.h"

#include <stdarg.h>
#include <stdio.h>

#define LINES_PER_LIST 20

struct output {
    int fd;
    int error;
    size_t listed;
    struct rank_waits waits;
};

PRINTF_LIKE(2) static void print(struct output *output, const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    if (output->error == 0)
        output->error = write_fully(output->fd, line, strlen(line));
}

static bool list_has_room(struct output *output)
{
    return output->listed++ < LINES_PER_LIST;
}

static void end_list(struct output *output)
{
    if (output->listed > LINES_PER_LIST)
        print(output, "    and %zu more\n", output->listed - LINES_PER_LIST);
    output->listed = 0;
}

/* A tag is shown in halves, which under Open MPI are the communicator and the MPI tag. */
static void print_envelope(struct output *output, const char *what, belay_addr_t peer, uint64_t tag,
                           uint64_t length)
{
    char rank[32] = "any rank";
    if (peer != BELAY_ANY_SOURCE)
        snprintf(rank, sizeof(rank), "rank %u", belay_addr_rank(peer));
    print(output, "    %s %s, tag %u:%d, %lu bytes", what, rank, (uint32_t)(tag >> 32), (int32_t)tag, length);
}

static void note_wait(struct output *output, belay_addr_t peer)
{
    struct rank_waits *waits = &output->waits;
    bool is_known = peer == BELAY_ANY_SOURCE || waits->count == WAITS_MAX;
    waits->awaits_any |= peer == BELAY_ANY_SOURCE;
    for (unsigned i = 0; i < waits->count; i++)
        is_known |= waits->ranks[i] == belay_addr_rank(peer);
    if (!is_known)
        waits->ranks[waits->count++] = belay_addr_rank(peer);
}

static void print_posted(struct match_receive *receive, void *output)
{
    note_wait(output, receive->key.source);
    if (!list_has_room(output))
        return;
    print_envelope(output, "waits to receive from", receive->key.source, receive->key.tag,
                   ((struct op *)receive)->buffer.user.length);
    if (receive->ignore != 0)
        print(output, ", ignoring tag bits %#lx", receive->ignore);
    print(output, "\n");
}

static void print_op(struct output *output, const struct op *op, bool queued)
{
    static const char *const verbs[] = {
        [OP_RECEIVE] = "is receiving from", [OP_SEND] = "waits to send to",
        [OP_ONCE] = "has a transfer with",  [OP_DESCRIPTOR] = "waits to send to",
        [OP_PUT] = "is putting to",         [OP_GET] = "is getting from",
        [OP_ATOMIC] = "has an atomic at",
    };
    note_wait(output, op->peer->address);
    if (!list_has_room(output))
        return;
    print_envelope(output, verbs[op->kind], op->peer->address, op->match.key.tag, op->buffer.user.length);
    print(output, queued ? ", for lack of credit\n" : "\n");
}

static void print_peer(struct output *output, struct peer *peer)
{
    print(output, "    peer %u.%u: %lu frames sent, %lu received%s%s\n", peer->link->rank,
          belay_addr_index(peer->address), peer->out.sequence, peer->in.sequence,
          lanes_carry(peer)                     ? "; it is on another node, by a lane"
          : peer->link->path->is_remote         ? "; it is on another node"
          : peer->link->attach == ATTACH_DENIED ? "; cross-memory attach is denied"
                                                : "",
          peer->link->gone ? "; it has ended" : "");
    for (size_t i = 0; i < peer->awaited.capacity; i++)
        if (peer->awaited.slots[i].value)
            print_op(output, peer->awaited.slots[i].value, false);
    LIST_FOR_EACH (node, &peer->sends)
        if (op_from_link(node)->cookie == 0)
            print_op(output, op_from_link(node), true);
    end_list(output);
}

static void print_for_layer(void *output, const char *line)
{
    if (list_has_room(output))
        print(output, "    %s\n", line);
}

static void print_endpoint(struct output *output, struct belay_endpoint *endpoint)
{
    static const char *const states[] = {"not opened yet", "open", "closing", "closed"};
    print(output, "  endpoint %u, %s\n", endpoint->index, states[endpoint->state]);
    if (endpoint->layer)
        endpoint->layer->dump(print_for_layer, output);
    end_list(output);
    match_visit_posted(&endpoint->matcher, print_posted, output);
    end_list(output);
    LIST_FOR_EACH (node, &endpoint->matcher.arrivals) {
        const struct belay_message *message = CONTAINER_OF(node, struct belay_message, match.arrival);
        output->waits.has_unmatched = true;
        if (list_has_room(output)) {
            print_envelope(output, "unmatched message from", message->match.key.source,
                           message->match.key.tag, message->length);
            print(output, "\n");
        }
    }
    end_list(output);
    for (uint32_t rank = 0; rank < core_members_max(); rank++)
        for (struct peer *peer = endpoint->peers[rank]; peer; peer = peer->next_of_rank)
            print_peer(output, peer);
}

int dump_state(int fd, bool is_for_tool)
{
    struct output output = {.fd = fd, .waits.magic = WAITS_MAGIC};
    print(&output, "rank %u of %u, %s\n ", core.rank, core.size, rank_phase_name(attachment.phase));
    for (enum counter counter = 0; counter < COUNTER_RELAYED_BYTES; counter++)
        print(&output, " %s=%lu", counter_name(counter), core.inbox->counters.value[counter]);
    print(&output, "\n");
    if (lanes_trouble()[0] != '\0')
        print(&output, "  its last lane has failed: %.200s\n", lanes_trouble());
    for (unsigned index = 0; index < BELAY_ENDPOINTS_MAX; index++)
        if (core.endpoints[index])
            print_endpoint(&output, core.endpoints[index]);
    interposers_dump(fd);
    return is_for_tool && output.error == 0 ? write_fully(fd, &output.waits, sizeof(output.waits))
                                            : output.error;
}

int belay_dump(struct belay_endpoint *endpoint, int fd)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    error = gate_leave(dump_state(fd, false));
    return error < 0 ? fail(last_error(), error, "cannot write the dump: %s", errno_text(error)) : 0;
}
