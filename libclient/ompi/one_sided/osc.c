/* mca_osc_belay: Open MPI's osc/rdma, with the memory of MPI_Win_allocate in the shared heap, and with
 * dynamic windows that work. */
#include <ompi_config.h>

#include <ompi/mca/osc/base/base.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/win/win.h>

#include "proto/base/list.h"

#include <belay/belay.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define PRIORITY 200
#define ADDRESS_SPACE ((size_t)1 << 56)

struct window {
    struct list link;
    const ompi_win_t *handle;
    void *memory;
    ompi_osc_base_module_free_fn_t free_rest;
};

static struct list windows = {&windows, &windows};
static pthread_mutex_t windows_lock = PTHREAD_MUTEX_INITIALIZER;

static const ompi_osc_base_component_t *find_rdma(void)
{
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, "rdma") == 0)
            return (const ompi_osc_base_component_t *)item->cli_component;
    }
    return NULL;
}

static int free_window(ompi_win_t *handle)
{
    pthread_mutex_lock(&windows_lock);
    struct window *window = (struct window *)windows.next;
    while (window->handle != handle)
        window = (struct window *)window->link.next;
    list_remove(&window->link);
    pthread_mutex_unlock(&windows_lock);
    int error = window->free_rest(handle);
    belay_free(NULL, window->memory);
    free(window);
    return error;
}

static int query(ompi_win_t *handle, void **base, size_t size, int unit, struct ompi_communicator_t *comm,
                 struct opal_info_t *info, int flavor)
{
    const ompi_osc_base_component_t *rdma =
        flavor == MPI_WIN_FLAVOR_ALLOCATE || flavor == MPI_WIN_FLAVOR_DYNAMIC ? find_rdma() : NULL;
    return rdma && rdma->osc_query(handle, base, size, unit, comm, info, flavor) >= 0 ? PRIORITY : -1;
}

static int attach(ompi_win_t *handle, void *base, size_t size)
{
    (void)handle;
    (void)base;
    (void)size;
    return OMPI_SUCCESS;
}

static int detach(ompi_win_t *handle, const void *base)
{
    return attach(handle, (void *)base, 0);
}

/* Open MPI 4.1.4's osc/rdma waits for a lock that it holds when it looks up what another process has
 * attached. A displacement in such a window is an address, so one window over the whole process needs no
 * look-up at all. */
static int create_dynamic(ompi_win_t *handle, struct ompi_communicator_t *comm, struct opal_info_t *info,
                          int *model)
{
    void *bottom = NULL;
    int error =
        find_rdma()->osc_select(handle, &bottom, ADDRESS_SPACE, 1, comm, info, MPI_WIN_FLAVOR_CREATE, model);
    if (error == OMPI_SUCCESS) {
        handle->w_osc_module->osc_win_attach = attach;
        handle->w_osc_module->osc_win_detach = detach;
    }
    return error;
}

static int create(ompi_win_t *handle, void **base, size_t size, int unit, struct ompi_communicator_t *comm,
                  struct opal_info_t *info, int flavor, int *model)
{
    if (flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return create_dynamic(handle, comm, info, model);
    struct window *window = malloc(sizeof(*window));
    if (!window || belay_alloc(NULL, size, &window->memory) < 0) {
        free(window);
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    *base = memset(window->memory, 0, size); /* as Open MPI's own is, which programs have come to count on */
    int error = find_rdma()->osc_select(handle, base, size, unit, comm, info, MPI_WIN_FLAVOR_CREATE, model);
    if (error != OMPI_SUCCESS) {
        belay_free(NULL, window->memory);
        free(window);
        return error;
    }
    window->handle = handle;
    window->free_rest = handle->w_osc_module->osc_free;
    handle->w_osc_module->osc_free = free_window;
    pthread_mutex_lock(&windows_lock);
    list_append(&windows, &window->link);
    pthread_mutex_unlock(&windows_lock);
    return OMPI_SUCCESS;
}

static int init(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads;
    (void)mpi_threads;
    return OMPI_SUCCESS;
}

static int finalize(void)
{
    return OMPI_SUCCESS;
}

EXPORT ompi_osc_base_component_t mca_osc_belay_component = {
    .osc_version =
        {
            OMPI_OSC_BASE_VERSION_3_0_0,
            .mca_component_name = "belay",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION),
        },
    .osc_init = init,
    .osc_query = query,
    .osc_select = create,
    .osc_finalize = finalize,
};
