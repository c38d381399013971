#include "tools/belay/options/options.h"

#include "ckptd/bucket/bucket.h"
#include "tools/belay/options/container.h"
#include "tools/belay/options/tables.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct row *const tables[] = {own_rows, mpirun_rows, srun_rows};

struct reader {
    struct launch *launch;
    option_listener *listener;
    unsigned uses;        /* of the rows that count here */
    const char *launcher; /* the word that has named one, or NULL */
    bool is_past_operand;
    char **next;
};

static void print_help(FILE *help, const struct row *row)
{
    enum {
        INDENT = 20
    };
    int column = fprintf(help, "  %.*s%s%s", (int)strcspn(row->names, " "), row->names,
                         row->value && row->value[0] != '[' ? " " : "", row->value ? row->value : "");
    for (const char *line = row->help, *end; *line != '\0'; line = end + (*end == '\n'), column = 0) {
        end = strchrnul(line, '\n');
        bool fits = column + 2 <= INDENT;
        fprintf(help, "%s%*s%.*s\n", fits ? "" : "\n", fits ? INDENT - column : INDENT, "", (int)(end - line),
                line);
    }
}

static _Noreturn void help_with(unsigned use)
{
    static char *text;
    static size_t length;
    FILE *help = or_exit(open_memstream(&text, &length));
    for (const struct row *row = own_rows; row->names; row++)
        if (row->uses & (use & OF_REHEARSE ? OF_REHEARSE : use))
            print_help(help, row);
    show_help(or_exit(fclose(help) == 0 ? text : NULL));
}

static bool is_named(const struct row *row, const char *name, size_t length)
{
    for (const char *at = row->names; *at != '\0'; at += strcspn(at, " ")) {
        at += strspn(at, " -");
        if (strcspn(at, " ") == length && strncmp(at, name, length) == 0)
            return true;
    }
    return false;
}

static const struct row *find_row(unsigned uses, const char *name, size_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(tables); i++)
        for (const struct row *row = tables[i]; row->names; row++)
            if (row->uses & uses && is_named(row, name, length))
                return row;
    return NULL;
}

static _Noreturn void refuse_unknown(const struct reader *reader, const char *word, const char *name)
{
    int length = (int)strcspn(word, "=");
    if (!reader->launcher)
        usage_error("`belay %s` has no option %.*s", command->name, length, word);
    if (find_row(OF_RUN, name, strcspn(name, "=")) && !(reader->uses & OF_SRUN))
        usage_error("%.*s is Belay's own option, and goes before %s", length, word, reader->launcher);
    usage_error(
        "Belay does not know %s's option %.*s; leave it out, or find its like in the manual's launchers.md",
        reader->launcher, length, word);
}

static char *take_value(struct reader *reader, const char *name)
{
    if (!*reader->next)
        usage_error("%s needs a value", name);
    return *reader->next++;
}

static void read_option(struct reader *reader)
{
    char **first = reader->next;
    const char *word = *reader->next++, *name = word + (word[1] == '-' ? 2 : 1);
    size_t length = strcspn(name, "=");
    const char *value = name[length] == '=' ? name + length + 1 : NULL;
    const struct row *row = find_row(reader->uses, name, length);
    if (!reader->launcher && (strcmp(name, "h") == 0 || strcmp(name, "help") == 0))
        help_with(reader->uses);
    /* -n4. Only srun has no long names with one dash, which any other letter could begin. */
    if (!row && name == word + 1 && (isdigit((unsigned char)name[1]) || reader->uses & OF_SRUN) &&
        (row = find_row(reader->uses, name, 1)) && row->value)
        value = name + (length = 1);
    else if (!row || !is_named(row, name, length))
        refuse_unknown(reader, word, name);
    struct given_option option = {reader->launch, row, or_exit(strndup(word, (size_t)(name - word) + length)),
                                  value, .field = (char *)reader->launch + row->offset};
    if (value && !row->value)
        usage_error("%s takes no value", option.name);
    if (!value && row->value && row->value[0] != '[')
        option.value = take_value(reader, option.name);
    if (row->value && option.value && strchr(row->value, ' ') && !strchr(option.value, '='))
        option.second = take_value(reader, option.name);
    if (reader->launch->programs.count > 1 && row->offset == AT(hosts))
        option_refuse(&option,
                      "name all hosts before the first program, with slots that take the ranks in order");
    row->read(&option);
    if (reader->listener)
        reader->listener(first, (int)(reader->next - first), row->uses, !reader->is_past_operand);
}

static bool is_word(char *const *word, const char *text)
{
    return *word && strcmp(*word, text) == 0;
}

static void read_options(struct reader *reader)
{
    while (*reader->next && (*reader->next)[0] == '-' && (*reader->next)[1] != '\0' &&
           !is_word(reader->next, "--"))
        read_option(reader);
}

static void note_launcher(struct reader *reader)
{
    const char *name = *reader->next ? basename(*reader->next) : "";
    bool is_srun = strcmp(name, "srun") == 0;
    if (!is_srun &&
        fnmatch("@(mpirun|mpiexec|orterun|prterun)?(.@(openmpi|mpich|hydra))", name, FNM_EXTMATCH) != 0)
        return;
    reader->uses = is_srun ? OF_SRUN : OF_MPIRUN;
    reader->launch->given.is_srun = reader->launch->is_spread = is_srun;
    reader->launcher = name;
    reader->next++;
    read_options(reader);
    reader->next += is_word(reader->next, "--");
}

static void count_ranks(struct launch *launch)
{
    const struct programs *programs = &launch->programs;
    uint64_t size = 0;
    for (size_t i = 0; i < programs->count; i++) {
        if (programs->list[i].size == 0 && programs->count > 1)
            usage_error("each program between colons needs its -n; if \":\" is an argument, put -- before "
                        "the program");
        size += programs->list[i].size;
    }
    if (size > JOB_RANKS_MAX)
        usage_error("the programs have %lu ranks together, and a job can have %d", size, JOB_RANKS_MAX);
    launch->manifest.job.size = (uint32_t)size;
}

static void read_programs(struct reader *reader)
{
    struct programs *programs = &reader->launch->programs;
    bool is_quoted = is_word(reader->next, "--");
    reader->next += is_quoted;
    note_launcher(reader);
    for (;;) {
        struct program *program = &programs->list[programs->count - 1];
        while (*reader->next && !(is_word(reader->next, ":") && (!is_quoted || reader->launcher)))
            or_exit(words_add(&program->arguments, *reader->next++));
        if (program->arguments.count == 0)
            usage_error("`belay %s` needs a program%s", command->name,
                        programs->count > 1 ? " after each colon" : "");
        if (!*reader->next++)
            break;
        or_exit(programs_add(programs));
        read_options(reader);
    }
    count_ranks(reader->launch);
    container_take_from_programs(reader->launch);
}

int options_read(struct launch *launch, enum option_use use, int argc, char **argv, option_listener *listener)
{
    struct reader reader = {launch, listener, use == OF_REHEARSE ? use | OF_RUN : use, .next = argv + 1};
    launch->lock = -1;
    launch->given.settings =
        (struct job_settings){.every_ms = -1, .recovery = RECOVERY_KINDS, .restarts_max = UINT32_MAX};
    if (use != OF_RESTART)
        or_exit(programs_add(&launch->programs));
    read_options(&reader);
    int end = (int)(reader.next - argv);
    reader.is_past_operand = true;
    if (use != OF_RESTART) {
        read_programs(&reader);
        return end;
    }
    bool is_quoted = is_word(reader.next, "--");
    if (end + is_quoted == argc || argv[end + is_quoted][0] == '\0')
        usage_error("`belay restart` needs a job or a directory");
    launch->given.directory = argv[end + is_quoted];
    reader.next += 1 + is_quoted;
    if (!is_quoted)
        read_options(&reader);
    if (*reader.next)
        usage_error("unexpected argument \"%s\"", *reader.next);
    return end;
}

void options_finish(struct launch *launch)
{
    static char *ssh[] = {"ssh", NULL};
    if (launch->given.local_root && strcasecmp(launch->given.local_root, "none") != 0)
        parse_path("--local-dir", launch->given.local_root, launch->local_root);
    if (launch->local_root[0] != '\0' && launch->given.directory && bucket_is_url(launch->given.directory))
        usage_error(
            "--local-dir does not go with a bucket, for which each host has a directory of its own anyway");
    if (launch->spares.count > 0 && launch->hosts.count == 0)
        usage_error("--spare needs --hosts or --hostfile");
    if (launch->launcher && launch->hosts.count == 0)
        complain(0, "ignoring the launcher %s: no hosts are given", launch->launcher[0]);
    if (launch->dealt_by && launch->hosts.count > 1)
        complain(0, "%s: the nodes get even shares, but each node's ranks are consecutive", launch->dealt_by);
    launch->has_own_launcher = (launch->launcher || launch->starter) && !launch->is_launcher_for_others;
    if (!launch->launcher)
        launch->launcher = ssh;
    if (!launch->launcher_name)
        launch->launcher_name = launch->launcher[0];
    if (launch->node_timeout_ms == 0)
        launch->node_timeout_ms = NODE_TIMEOUT_DEFAULT_MS;
    launch->given.settings.binding.counts_hwthreads &= !launch->given.counts_cores;
}

void options_override(struct launch *launch)
{
    struct job_settings *settings = &launch->manifest.settings, *given = &launch->given.settings;
    settings->keep = given->keep != 0 ? given->keep : settings->keep;
    settings->chooses_interval = given->every_ms >= 0 ? given->chooses_interval : settings->chooses_interval;
    settings->mtbf_ms = given->mtbf_ms != 0 ? given->mtbf_ms : settings->mtbf_ms;
    settings->buffer_bytes = given->buffer_bytes != 0 ? given->buffer_bytes : settings->buffer_bytes;
    settings->every_ms = given->every_ms >= 0 ? given->every_ms : settings->every_ms;
    settings->recovery = given->recovery != RECOVERY_KINDS ? given->recovery : settings->recovery;
    settings->restarts_max = given->restarts_max != UINT32_MAX ? given->restarts_max : settings->restarts_max;
    settings->log_bytes = given->log_bytes != 0 ? given->log_bytes : settings->log_bytes;
    settings->requires_checkpoints |= given->requires_checkpoints;
    if (given->tag[0] != '\0')
        copy_text(settings->tag, sizeof(settings->tag), given->tag);
    if (!binding_is_default(&given->binding))
        settings->binding = given->binding;
    if (given->requires_checkpoints && settings->every_ms == 0)
        usage_error("--require-checkpoints needs --every");
    if (given->mtbf_ms != 0 && !settings->chooses_interval)
        usage_error("--mtbf needs --every auto");
}
