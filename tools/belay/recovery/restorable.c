#include "tools/belay/recovery/restorable.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/files/summary.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/recovery/rollback.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

struct restorable {
    /* The caller's. */
    const char *directory;
    const struct manifest *manifest;
    bool checks_data, is_forced;

    struct job_site site;
    struct recipes recipes;
    struct put_back files; /* its plan is empty while the job runs */
};

/* Whatever it returns, restorable_free() must follow. */
static int restorable_check(struct restorable *restorable, struct reason *why)
{
    const struct manifest *manifest = restorable->manifest;
    const char *directory = restorable->directory;
    if (manifest->copies_root[0] != '\0' && !mirror_is_whole(directory, manifest))
        return fail(
            why, -EREMOTE,
            "some of it is only under %s on the job's hosts, from where the job or a restart copies it",
            manifest->copies_root);
    restorable->recipes = (struct recipes){directory, manifest, 0, .end_rank = manifest->job.size};
    int error = verify_files(directory, manifest, why);
    if (error < 0 || (error = recipes_load(&restorable->recipes, why)) < 0)
        return error;
    site_find(directory, manifest, &restorable->site);
    restorable->files = (struct put_back){lock_is_held(directory) ? FOR_LOGS_ONLY : FOR_INQUIRY,
                                          &restorable->site,
                                          manifest,
                                          &restorable->recipes,
                                          0,
                                          manifest->job.size,
                                          restorable->checks_data,
                                          .is_forced = restorable->is_forced};
    return put_back_plan(&restorable->files, why);
}

static void restorable_free(struct restorable *restorable)
{
    put_back_free(&restorable->files);
    recipes_free(&restorable->recipes);
}

int restorable_test(const char *directory, const struct manifest *manifest, bool checks_data,
                    struct reason *why)
{
    static struct restorable restorable;
    if (store_bucket_of(directory)) /* only its hosts know how its files stand */
        return bucket_check(directory, manifest, why);
    restorable = (struct restorable){directory, manifest, .checks_data = checks_data};
    int error = restorable_check(&restorable, why);
    restorable_free(&restorable);
    return error;
}

static void print_line(const char *label, const char *text)
{
    fputs(label, stdout);
    print_column(text, 0);
    putchar('\n');
}

static size_t print_plan(const struct plan *plan, const char *label_of_objections)
{
    struct arena arena = {0};
    size_t count = 0;
    for (size_t i = 0; i < plan->objection_count; i++)
        print_line(label_of_objections, plan->objections[i]);
    for (size_t i = 0; i < plan->step_count; i++) {
        const char *text = summary_describe(&plan->steps[i], &arena);
        if (text)
            print_line("  would ", text);
        count += text != NULL;
    }
    arena_free(&arena);
    return count;
}

static void print_restart(const struct restorable *restorable)
{
    const struct manifest *manifest = restorable->manifest;
    char age[16];
    printf("would resume from checkpoint %u, which is %s old", manifest->job.generation,
           format_seconds(time(NULL) - manifest->created, age));
    print_line(restorable->site.has_moved ? ", in " : "",
               restorable->site.has_moved ? restorable->site.files.home : "");
    size_t count = print_plan(&restorable->files.plan, "  would overrule: ");
    if (generation_is_old(manifest)) {
        struct plan old;
        plan_make_from_images(&restorable->files.request, &old);
        count += print_plan(&old, "  warning: ");
        plan_free(&old);
    }
    if (count == 0)
        puts("  no file would change");
}

static int try_generation(uint32_t generation, void *context, struct reason *why)
{
    static struct manifest manifest;
    struct restorable *restorable = or_exit(malloc(sizeof(*restorable)));
    *restorable = *(const struct restorable *)context;
    restorable->manifest = &manifest;
    int error = store_read_manifest(restorable->directory, generation, &manifest, why);
    if (error == 0 && (error = restorable_check(restorable, why)) == 0)
        print_restart(restorable);
    if (error == -ESTALE)
        printf("checkpoint %u would be refused\n", generation);
    for (size_t i = 0; error == -ESTALE && i < restorable->files.plan.objection_count; i++)
        print_line("  ", restorable->files.plan.objections[i]);
    restorable_free(restorable);
    manifest_free(&manifest);
    free(restorable);
    return error;
}

int restart_dry_run(const char *directory, uint32_t wanted, uint32_t limit, bool is_forced)
{
    static struct restorable given;
    struct reason why;
    given = (struct restorable){directory, .checks_data = true, is_forced};
    if (lock_is_held(directory))
        return complain(EXIT_NOT_STARTED, "a running job is using %s", directory);
    return rollback_find_generation(directory, wanted, limit, try_generation, &given, &(uint32_t){0}, &why) <
                   0
               ? complain(EXIT_NOT_STARTED, "%s", why.text)
               : 0;
}
