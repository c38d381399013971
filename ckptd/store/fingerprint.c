#include "ckptd/store/fingerprint.h"

#include "proto/base/io.h"
#include "proto/base/macros.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#define END_BYTES (4 * KIB)

uint64_t file_fingerprint(const char *path, uint64_t length)
{
    char ends[2 * END_BYTES];
    size_t each = min_u64(length, END_BYTES);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool is_read = fd >= 0 && pread(fd, ends, each, 0) == (ssize_t)each &&
                   pread(fd, ends + each, each, (off_t)(length - each)) == (ssize_t)each;
    close_fd(&fd);
    return is_read ? XXH3_64bits(ends, 2 * each) | 1 : 0;
}
