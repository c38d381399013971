#include "libclient/io/exchange.h"

#include "libclient/coll/layer.h"
#include "libclient/io/cursor.h"

#include <string.h>

/* A tag is the group's context, the number and the kind. */
#define KIND_BITS 2
#define NUMBER_BITS 22

static uint64_t tag_of(const struct operation *operation, struct label label)
{
    uint64_t context = belay_layer_group_context(operation->file->group);
    return (context << NUMBER_BITS | label.number % (1U << NUMBER_BITS)) << KIND_BITS | label.kind;
}

static belay_addr_t address_of(const struct operation *operation, uint32_t member)
{
    return belay_addr(belay_group_ranks(operation->file->group)[member], IO_ENDPOINT);
}

static void on_done(struct belay_request *request)
{
    struct step *step = CONTAINER_OF(request, struct step, request);
    struct operation *operation = step->operation;
    operation_fail(operation, step->peer, request->status.error);
    step->then(step, request->status.error == 0);
    operation_release(operation);
}

static void prepare(struct step *step, struct operation *operation, uint32_t peer)
{
    step->request.on_done = on_done;
    step->operation = operation;
    step->peer = peer;
    operation->pending++;
}

static void postpone_if_done(struct step *step, int result)
{
    if (result == BELAY_DONE) {
        belay_layer_begin(&step->request);
        belay_layer_postpone(&step->request, step->request.status.error);
    }
}

void step_send(struct step *step, struct operation *operation, struct label label, struct belay_buffer buffer)
{
    struct belay_envelope envelope = {.peer = address_of(operation, label.peer), tag_of(operation, label)};
    prepare(step, operation, label.peer);
    postpone_if_done(step, belay_layer_send(io_layer.endpoint, &envelope, &buffer, &step->request));
}

void step_receive(struct step *step, struct operation *operation, struct label label,
                  struct belay_buffer buffer)
{
    prepare(step, operation, label.peer);
    postpone_if_done(step, belay_layer_recv(io_layer.endpoint, address_of(operation, label.peer),
                                            tag_of(operation, label), &buffer, &step->request));
}

void step_pause(struct step *step, struct operation *operation)
{
    prepare(step, operation, operation_me(operation));
    step->request.status.error = 0;
    postpone_if_done(step, BELAY_DONE);
}

struct note {
    struct step step;
    union {
        struct ask ask;
        struct grant grant;
    } bytes;
};

static void free_note(struct step *step, bool has_succeeded)
{
    (void)has_succeeded;
    belay_layer_free(step, sizeof(struct note));
}

void exchange_tell(struct operation *operation, struct label label, const void *bytes, size_t length)
{
    struct belay_envelope envelope = {.peer = address_of(operation, label.peer), tag_of(operation, label)};
    if (belay_layer_inject(io_layer.endpoint, &envelope, bytes, length))
        return;
    struct note *note = belay_layer_alloc_or_break(sizeof(*note));
    if (!note)
        return;
    note->step.then = free_note;
    step_send(&note->step, operation, label, belay_bytes(memcpy(&note->bytes, bytes, length), length));
}

static void gather(void *context, uint64_t offset, void *bytes, size_t length)
{
    const struct scattered *scattered = context;
    struct stretch part = stretch_part(scattered->stretch, offset, length),
                   packed = stretch_of_bytes(0, length);
    stretch_copy(&packed, (uintptr_t)bytes, &part, scattered->base);
}

static void scatter(void *context, uint64_t offset, void *bytes, size_t length)
{
    const struct scattered *scattered = context;
    struct stretch part = stretch_part(scattered->stretch, offset, length),
                   packed = stretch_of_bytes(0, length);
    stretch_copy(&part, scattered->base, &packed, (uintptr_t)bytes);
}

struct belay_buffer exchange_buffer(struct scattered *scattered, bool is_sent)
{
    struct cursor cursor;
    cursor_open(&cursor, &scattered->stretch);
    struct row row = cursor_peek(&cursor);
    return row.length == cursor.left
               ? belay_bytes((void *)(scattered->base + (uintptr_t)row.position), row.length)
               : belay_custom(is_sent ? gather : scatter, scattered, cursor.left);
}
