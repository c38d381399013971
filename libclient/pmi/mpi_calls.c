/* libbelay-mpi.so, which ckptd preloads: it recognises the program's MPI, and tells libbelay when that starts
 * up and shuts down. */
#include "libclient/core/layer.h"
#include "libclient/core/next.h"
#include "libclient/pmi/ask.h"
#include "libclient/pmi/device_buffers.h"
#include "libclient/pmi/mpi_library.h"
#include "libclient/pmi/open_mpi.h"
#include "libclient/pmi/routes.h"
#include "libclient/pmi/spawn.h"
#include "libclient/pmi/ucp_routes.h"
#include "proto/base/maps.h"
#include "proto/image/gpus.h"

#include <belay/belay.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define ERROR_OF_BUFFER 1      /* MPI_ERR_BUFFER, in every MPI */
#define VERSION_TEXT_MAX 32768 /* the largest MPI_MAX_LIBRARY_VERSION_STRING is 8192 */

/* What a rank runs through system() has no PMI, and is none of our business. */
static bool is_rank(void)
{
    static bool has_pmi;
    struct ucred server;
    return has_pmi = has_pmi || (getenv(ENV_JOB) &&
                                 getsockopt(STREAM_PMI, SOL_SOCKET, SO_PEERCRED, &server,
                                            &(socklen_t){sizeof(server)}) == 0 &&
                                 server.pid > 0);
}

static char version[VERSION_TEXT_MAX];

static _Noreturn void refuse(void)
{
    char name[256];
    const char *device = strstr(version, "Device:");
    snprintf(name, sizeof(name), "%.*s%s%.*s", (int)strcspn(version, ",\n"), version, device ? ", " : "",
             device ? (int)strcspn(device, "\n") : 0, device ? device : "");
    for (char *tab; (tab = strchr(name, '\t'));)
        *tab = ' ';
    ask_to_refuse(name);
}

static void prepare_mpich(void)
{
    if (starts_with(version, "Intel")) { /* its own way with the provider's keys crashes */
        setenv("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0", 1);
    } else {
        ucp_is_taken_over = true;
        if (!mpich_has_netmod(version, "ofi"))
            setenv("MPIR_CVAR_CH4_NETMOD", "ucx", 1);
    }
    ask_to_accept();
}

static void recognise(const void *caller)
{
    /* The standard allows this call before MPI_Init. */
    int (*get_version)(char *, int *) = mpi_function("PMPI_Get_library_version", caller);
    if (version[0] != '\0' || !get_version || !is_rank() || get_version(version, &(int){0}) != 0)
        return;
    enum mpi_kind kind = mpi_kind_of(version);
    if (kind == MPI_NOT_SERVED)
        refuse();
    if (kind == MPI_MPICH)
        prepare_mpich();
    else
        open_mpi_choose_path(kind);
}

__attribute__((constructor)) static void start(void)
{
    recognise(NULL);
}

/* MPICH 5 makes a segment even when it is alone on its node, and names it after PMI's name for the job. So
 * jobs that start at the same time would take each other's messages from it. A restart would need the name,
 * and a kill would leave it. */
EXPORT int shm_open(const char *name, int flags, mode_t mode)
{
    if ((starts_with(name, "/mpich_shm_") || starts_with(name, "/mpich_vci_")) && is_rank())
        return memfd_create(name + 1, MFD_CLOEXEC);
    return NEXT(shm_open)(name, flags, mode);
}

static int raise_buffer_error(enum error_owner owner, long handle)
{
    static const char *const calls[] = {"PMPI_Comm_call_errhandler", "PMPI_Win_call_errhandler",
                                        "PMPI_File_call_errhandler", "PMPI_Comm_call_errhandler"};
    MPI_CALL(calls[owner], (owner == OWNER_WORLD ? (long)HANDLE_OF_WORLD : handle), ERROR_OF_BUFFER);
    return ERROR_OF_BUFFER;
}

static int guard_buffers(void)
{
    if (access(GPU_CONTROL_DEVICE, F_OK) < 0)
        return 0;
    void *library = mpi_load_beside("libbelay-gpu.so");
    if (!library)
        return mpi_fail(HANDLE_OF_WORLD, dlerror());
    if (!((__typeof__(&belay_gpu_guard_buffers))dlsym(library, "belay_gpu_guard_buffers"))(
            raise_buffer_error))
        return mpi_fail(HANDLE_OF_WORLD, "cannot check MPI's calls for device pointers: mprotect has failed");
    return 0;
}

static int initialise(const char *name, const void *caller, int *argc, char ***argv, int required,
                      int *provided)
{
    static unsigned depth; /* a profiling library's MPI_Init calls PMPI_Init */
    recognise(caller);
    belay_layer_expect_start_up();
    depth++;
    int error =
        ((int (*)(int *, char ***, int, int *))mpi_function(name, caller))(argc, argv, required, provided);
    if (--depth > 0 || error != 0 || version[0] == '\0')
        return error;
    if (!belay_layer_is_attached()) /* it has found another transport, and could never be saved */
        refuse();
    running_mpi = mpi_kind_of(version);
    error = routes_begin();
    error = error != 0 ? error : guard_buffers();
    belay_phase_set(NULL, BELAY_PHASE_RUNNING);
    return error != 0 ? error : spawn_meet_parents();
}

static int finalise(const char *name, const void *caller)
{
    if (belay_layer_is_attached())
        belay_phase_set(NULL, BELAY_PHASE_FINISHING);
    routes_end();
    return ((int (*)(void))mpi_function(name, caller))();
}

WRAP(MPI_Init, (int *argc, char ***argv), initialise(__func__, CALLER, argc, argv, 0, NULL))
WRAP(MPI_Init_thread, (int *argc, char ***argv, int required, int *provided),
     initialise(__func__, CALLER, argc, argv, required, provided))
WRAP(MPI_Finalize, (void), finalise(__func__, CALLER))
