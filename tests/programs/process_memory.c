/* Holds memory that it checks at the end, and does as files say. It prints each one's name when it is done.
 *
 *     process_memory MIB random|text|zeros|heap|churn|childless
 */
#include "tests/programs/native.h"

#include <sys/mman.h>
#include <sys/resource.h>

static uint64_t *words;
static size_t mebibytes;
static const char *kind;
static uint64_t versions[4096]; /* of each MiB */

static bool is_kind(const char *name)
{
    return strcmp(kind, name) == 0;
}

static void visit(size_t mebibyte, bool writes)
{
    uint64_t seed = (versions[mebibyte] * 16 + rank) << 40;
    uint64_t mask = is_kind("zeros") ? 0 : is_kind("text") ? 0xff : UINT64_MAX;
    for (size_t i = mebibyte * MIB / 8; i < (mebibyte + 1) * MIB / 8; i++) {
        if (writes)
            words[i] = mix(mix(seed + i)) & mask;
        else
            CHECK_EQUAL(words[i], mix(mix(seed + i)) & mask);
    }
}

static void change(size_t mebibyte)
{
    while (mebibyte >= mebibytes)
        mebibyte -= mebibytes;
    versions[mebibyte]++;
    visit(mebibyte, true);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    mebibytes = strtoul(argv[1], NULL, 10);
    CHECK(mebibytes > 0 && mebibytes <= LENGTH(versions));
    kind = argv[2];
    join_job(0);
    if (is_kind("heap"))
        OK(belay_alloc(endpoint, mebibytes * MIB, (void **)&words));
    else
        words = allocate(mebibytes * MIB);
    for (size_t i = 0; i < mebibytes; i++)
        change(i);
    CHECK(!is_kind("childless") || setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) == 0);
    say("ready");
    for (size_t next = 0, changes = 0; !file_exists("stop");) {
        char cue[32];
        snprintf(cue, sizeof(cue), "change-%zu", changes);
        if (is_kind("churn") || is_kind("heap") || is_kind("childless"))
            change(next++);
        else
            usleep(2000);
        if (file_exists(cue)) {
            for (int i = 0; i < 4; i++)
                change(next++);
            say(cue);
            changes++;
        }
    }
    for (size_t i = 0; i < mebibytes; i++)
        visit(i, false);
    say("passed");
    return 0;
}
