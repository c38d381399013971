/* What the recorder keeps when the way to a file goes between its look and its read. */
#include "tests/unit/unit.h"

#include "ckptd/files/record/contents.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#define BYTES 100

static char home[] = "/tmp/belay-recorder-XXXXXX", store[PATH_MAX];
static struct finder finder;
static struct reason why;
static struct log *volatile epochs_log; /* is never freed, which is no leak */

static int begin(void **state)
{
    static struct homes homes;
    (void)state;
    assert_non_null(mkdtemp(home));
    assert_non_null(realpath(home, homes.root));
    snprintf(store, sizeof(store), "%s/ck", home);
    assert_int_equal(chdir(home), 0);
    assert_int_equal(mkdir(store, 0700), 0);
    recorder_init(&(struct recorder_setup){.places = {store, homes.root, &homes, 1}});
    recorder_begin(FIRST_EPOCH);
    epochs_log = recorder.log;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int end(void **state)
{
    (void)state;
    recorder_stop();
    assert_int_equal(recorder_flush(&why), 0);
    return nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int make_file(const char *name)
{
    int fd = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(write(fd, (char[BYTES]){1}, BYTES), BYTES);
    return fd;
}

static void look(const char *directory, const char *name, struct place *place)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    assert_int_equal(place_find(&finder, getpid(), path, true, place), 0);
    assert_int_equal(place->kind, PLACE_SHARED);
}

static int overwrite(const struct place *place)
{
    struct request request = {{CHANGE_WRITE, .name_count = 1, .length = BYTES}, .finder = &finder};
    return contents_change(&request, place, &(struct watch_grant){0}, &why);
}

static void assert_next_writer_keeps_the_bytes(const char *name)
{
    struct place place;
    look(home, name, &place);
    assert_int_equal(overwrite(&place), 0);
    assert_int_equal(find_tracked(&place)->kept_bytes, BYTES);
}

/* As when a rank is killed while it waits for its answer. */
TEST(test_old_bytes_are_still_kept_after_a_writers_descriptor_has_gone)
{
    struct place place;
    assert_int_equal(dup2(make_file("a"), 200), 200); /* a number that the recorder will not take */
    look("/proc/self/fd", "200", &place);
    close(200);
    int result = overwrite(&place);
    assert_next_writer_keeps_the_bytes("a");
    assert_int_equal(result, -ESRCH);
}

TEST(test_old_bytes_are_still_kept_after_another_node_has_renamed_the_file)
{
    struct place place;
    close(make_file("b"));
    look(home, "b", &place);
    assert_int_equal(rename("b", "c"), 0);
    assert_int_equal(overwrite(&place), 0);
    assert_next_writer_keeps_the_bytes("c");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_old_bytes_are_still_kept_after_a_writers_descriptor_has_gone),
        cmocka_unit_test(test_old_bytes_are_still_kept_after_another_node_has_renamed_the_file),
    };
    return cmocka_run_group_tests(tests, begin, end);
}
