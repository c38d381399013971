#include "libclient/image/mpi_check.h"

#include "libclient/image/streams.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define VERSION_TEXT_MAX 32768 /* the largest MPI_MAX_LIBRARY_VERSION_STRING is 8192 */

void mpi_check(void)
{
    /* What a rank runs through system() has no PMI, and is none of our business. */
    struct stat pmi;
    if (fstat(STREAM_PMI, &pmi) < 0 || stream_of(&pmi) != STREAM_PMI)
        return;
    /* The standard allows this call before MPI_Init. */
    int (*get_version)(char *, int *) = dlsym(RTLD_DEFAULT, "PMPI_Get_library_version");
    static char version[VERSION_TEXT_MAX];
    int length;
    if (!get_version || get_version(version, &length) != 0 || starts_with(version, SERVED_MPI))
        return;
    version[strcspn(version, ",\n")] = '\0';
    for (char *tab; (tab = strchr(version, '\t'));)
        *tab = ' ';
    char line[256];
    length = snprintf(line, sizeof(line), "cmd=refuse value=%.200s\n", version);
    send_fully(STREAM_PMI, line, (size_t)length);
    _exit(EXIT_NOT_STARTED);
}
