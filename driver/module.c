#include "driver/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char root[PATH_MAX];

/* Now, since an upgrade may replace the file that holds this code. That is one folder below the root. */
__attribute__((constructor)) static void find_root(void)
{
    Dl_info self;
    struct link_map *object = NULL;
    dladdr1(root, &self, (void **)&object, RTLD_DL_LINKMAP);
    if (!realpath(object && object->l_name[0] ? object->l_name : "/proc/self/exe", root))
        root[0] = '\0';
    for (int level = 0; level < 2 && strrchr(root, '/'); level++)
        *strrchr(root, '/') = '\0';
}

const struct driver_module *driver_module(enum driver_kind kind, struct reason *why)
{
    static const struct driver_module tcp = {.ops = &tcp_driver};
    static const struct driver_module *modules[DRIVER_LIBFABRIC + 1] = {[DRIVER_TCP] = &tcp};
    if (modules[kind])
        return modules[kind];
    char path[sizeof(root) + 64];
    snprintf(path, sizeof(path), "%s/lib/belay/libbelay-%s.so", root, driver_kind_name(kind));
    void *library = dlopen(path, RTLD_NOW);
    if (!library || !(modules[kind] = dlsym(library, "belay_driver_module_1")))
        fail(why, 0, "%s cannot be loaded (%s)", driver_kind_name(kind), dlerror());
    return modules[kind];
}
