/* libbelay-image.so, which ckptd preloads: the layer that turns a stopped process into an image, and back. */
#include "libclient/core/layer.h"
#include "libclient/image/clocks.h"
#include "libclient/image/descriptors/descriptors.h"
#include "libclient/image/descriptors/streams.h"
#include "libclient/image/files/desk.h"
#include "libclient/image/files/file_hooks.h"
#include "libclient/image/files/inodes.h"
#include "libclient/image/gpu/gpu.h"
#include "libclient/image/helper.h"
#include "libclient/image/ids/ids.h"
#include "libclient/image/ids/proc_paths.h"
#include "libclient/image/mappings/aio.h"
#include "libclient/image/mappings/mappings.h"
#include "libclient/image/mappings/segments.h"
#include "libclient/image/park_signal.h"
#include "libclient/image/process.h"
#include "libclient/image/sharing.h"
#include "libclient/image/snapshot.h"
#include "libclient/image/termination.h"
#include "libclient/image/threads.h"
#include "libclient/image/timers.h"
#include "libclient/image/tracking.h"
#include "libclient/image/unnamed.h"
#include "libclient/image/x86_64/marked_call.h"
#include "libclient/image/x86_64/registers.h"
#include "libclient/image/x86_64/resolver.h"
#include "libclient/image/x86_64/vdso.h"
#include "proto/base/io.h"
#include "proto/image/cpu.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct reason trouble; /* for which this process cannot be saved */
static struct descriptor *descriptors;
static bool is_portable, is_attached, is_spawned;
static struct thread service;
static struct image_handoff handoff;
static _Alignas(16) char resume_stack[64 * KIB];
static int error_fd;

/* What belay_layer_stay_on_node() has promised. */
static struct {
    _Atomic uint32_t first, end;
    bool shares_memory;
} neighbours;

static void attached(bool as_spawned)
{
    attached_pid = real_pid();
    is_spawned = as_spawned;
    if (desk && !is_spawned)
        desk->facts.attached = real_pid();
}

static void stay_on_node(bool shares_memory, uint32_t *first_rank, uint32_t *end_rank)
{
    if (!board)
        return;
    /* A restart keeps them together, so this node always has those that were promised before. */
    bool was_blocked = park_signal_block();
    neighbours.first = *first_rank = board->first_rank;
    neighbours.end = *end_rank = board->end_rank;
    neighbours.shares_memory |= shares_memory;
    desk->facts.shares_memory |= shares_memory;
    park_signal_unblock(was_blocked);
}

static int park(struct reason *why)
{
    if (trouble.text[0] != '\0')
        return fail(why, -ENOTSUP, "%.512s, so what it does to files cannot be seen", trouble.text);
    int error = threads_park(why);
    if (error == 0 && ((error = aio_check_idle(why)) < 0 || (error = descriptors_check_idle(why)) < 0 ||
                       (error = gpu_check_released(why)) < 0))
        threads_unpark();
    inodes_pause(error == 0);
    is_attached = attached_pid == real_pid();
    /* It spares ckptd a search of every rank. */
    if (error == 0 && is_attached && !is_spawned)
        desk->facts.has_helpers = raw_syscall(SYS_getppid, 0, 0, 0) != board->ckptd ||
                                  waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
    return error;
}

static void unpark(void)
{
    inodes_pause(false);
    threads_unpark();
}

static int restore_all(struct reason *why)
{
    sharing_forget();
    int error = desk_find_again(why);
    if (error < 0 || (error = vdso_restore(&handoff, why)) < 0)
        return error;
    munmap((void *)handoff.restorer_address, handoff.restorer_length);
    program_file.is_hidden = true;
    attached_pid = 0;
    if (is_attached)
        attached(is_spawned);
    desk->facts.shares_memory |= neighbours.shares_memory;
    gpu_note_restart();
    clocks_restore();
    termination_follow();
    if ((error = process_restore(why)) < 0)
        return error;
    int lowest_free = descriptors_lowest_free(descriptors);
    if ((error = streams_set_aside(lowest_free, &error_fd)) < 0 || (error = sharing_connect(lowest_free)) < 0)
        return fail(why, error, "the limit on open files (ulimit -Hn) is too low");
    if ((error = unnamed_restore_all(lowest_free, why)) < 0 || (error = segments_restore_all(why)) < 0 ||
        (error = mappings_restore_shared(why)) < 0 ||
        (error = descriptors_restore(descriptors, lowest_free, why)) < 0)
        return error;
    return threads_restore(&service, why);
}

/* On the service thread, once every thread has its id. */
static int finish_restoring(struct reason *why)
{
    struct tree_message message = {.type = TREE_RESTORED};
    int error = descriptors_finish(descriptors, why);
    if (error < 0)
        return error;
    inodes_restore();
    if (sharing_tell(&message) < 0 || sharing_listen(&message) < 0)
        _exit(EXIT_NOT_STARTED); /* ckptd has given the job up, and says why */
    sharing_disconnect();
    unnamed_finish_all();
    segments_finish_all();
    if ((error = descriptors_settle(descriptors, why)) < 0)
        return error;
    streams_close_spares();
    process_restore_limits();
    return 0;
}

static _Noreturn void give_up(struct reason *why)
{
    if (desk) {
        desk->restore_has_failed = true;
        desk->facts.attached = 0; /* it has sent nothing to wait for */
    }
    fail(why, 0, "belay: cannot restore a rank: %s\n", why->text);
    write_fully(error_fd, why->text, strlen(why->text));
    _exit(EXIT_NOT_STARTED);
}

/* Where the restorer ends: private memory is back, and this is the only thread. */
static void resume(const struct image_handoff *given)
{
    struct reason why;
    handoff = *given;
    is_moving = handoff.is_move;
    error_fd = STDERR_FILENO;
    restore_all(&why);
    give_up(&why);
}

static int describe(struct draft *draft)
{
    unnamed_forget_all();
    char *smaps = draft_read(draft, "/proc/self/smaps");
    int error = smaps ? process_save(draft) : -EIO;
    tracking_begin(draft);
    if (error < 0 || (error = timers_save(draft)) < 0 || (error = gpu_save(draft)) < 0 ||
        (error = descriptors_save(draft, &descriptors)) < 0 || (error = segments_save_all(draft)) < 0 ||
        (error = mappings_save(draft, smaps)) < 0)
        return error;
    registers_save_layout();
    clocks_save();
    struct tree_message claim = {TREE_CLAIM_NEIGHBOURS, .offset = neighbours.first,
                                 .length = neighbours.end - neighbours.first};
    return claim.length > 1 && (error = sharing_claim(draft, &claim)) < 0 ? error : 0;
}

/* Not inlined: the frame that a restored service thread returns to must not change before the clone. */
static NOINLINE int take_image(const struct capture *capture, struct reason *why)
{
    const struct thread *main_thread = threads_save(&service);
    if (!main_thread)
        return fail(why, -ENOTSUP, "has lost its main thread");
    struct draft draft;
    int result = draft_open(&draft, why);
    if (result < 0)
        return result;
    draft.is_paused = capture->is_paused;
    draft.is_attached = is_attached;
    draft.is_spawned = is_spawned;
    struct image_header header = {
        .magic = IMAGE_MAGIC,
        .version = IMAGE_VERSION,
        .machine = EM_X86_64,
        .cpu = is_portable ? cpu_cut_to_v3(cpu_describe()) : cpu_describe(),
        .entry = (uintptr_t)resume,
        .stack = (uintptr_t)(resume_stack + sizeof(resume_stack)),
        .thread_pointer = main_thread->thread_pointer,
    };
    result = describe(&draft);
    if (result == 0 && (result = tracking_hand_over(&draft)) == 0)
        result = snapshot_take(&draft, &header, capture);
    draft_close(&draft);
    return result;
}

static int capture(struct capture *capture, struct reason *why)
{
    snapshot_finish();
    desk_install_filter();
    inodes_save();
    thread_describe_self(&service);
    if (__builtin_setjmp(service.resume_point)) {
        if (finish_restoring(why) < 0)
            give_up(why);
        draft_free_kept();
        memcpy(capture->daemon_address, handoff.daemon_address, sizeof(capture->daemon_address));
        capture->has_moved = handoff.is_move;
        return CAPTURE_RESTORED;
    }
    int result = take_image(capture, why);
    draft_free_kept();
    if (is_attached)
        sharing_disconnect();
    return result < 0 ? result : CAPTURE_TAKEN;
}

static const struct imager imager = {
    park,         capture,     unpark,    tracking_stand_still, snapshot_finish, attached,
    stay_on_node, gpu_release, gpu_regain};

static bool on_park_signal(const siginfo_t *info, ucontext_t *context)
{
    return threads_on_signal(info, context) || helper_on_signal(&imager, info, context);
}

__attribute__((constructor)) static void start(void)
{
    int saved_errno = errno;
    is_portable = getenv(ENV_PORTABLE) != NULL;
    belay_layer_set_imager(&imager);
    if (desk_find()) {
        if (file_hooks_install(&trouble) == 0)
            ids_install(&trouble);
        streams_regain_pmi();
        termination_guard();
        resolver_widen();
        proc_paths_begin();
        park_signal_begin(on_park_signal);
    } else {
        fail(&trouble, 0, "cannot find belay-ckptd in /proc");
    }
    errno = saved_errno;
}
