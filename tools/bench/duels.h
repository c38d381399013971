/* Figures that each need a run of their own: one thing done in two or three ways, in interleaved rounds. */
#pragma once

#include "tools/bench/rounds.h"

#define DUEL_SIDES 3
#define DUELS_MAX 12

struct duel {
    const char *name;
    const char *unit;
    double per_second;             /* units */
    const char *sides[DUEL_SIDES]; /* the first is held against the best of the others */
    /* Runs in an empty directory. */
    int (*measure)(const struct duel *duel, unsigned side, double *seconds, struct reason *why);
    const char *const *arguments; /* for that */
    const char *label;            /* that the figure follows in the output */
};

struct duel_result {
    const struct duel *duel;
    struct reason absent; /* why it could not be measured, or empty */
    double medians[DUEL_SIDES];
    struct spread ratio; /* of times */
};

struct duel_results {
    const char *title;
    size_t count;
    struct duel_result list[DUELS_MAX];
};

/* Each list ends with one that has no name. */
extern const struct duel recovery_duels[], interface_duels[], application_duels[], file_duels[],
    periodic_duels[];
/* Their peer is then the same run under that `belay`, and otherwise a run that is never saved. */
void file_duels_against(const char *belay);

int duels_run(const struct duel *duels, const char *directory, unsigned rounds, struct duel_results *results,
              struct reason *why);

struct command_line;
int duel_figure(const struct duel *duel, const char *output, double *seconds, struct reason *why);
/* For `measure`: adds the duel's arguments, runs the command, and finds the figure. */
int duel_finish(const struct duel *duel, struct command_line *line, double *seconds, struct reason *why);
/* The same for LAMMPS, with a melt of 32,000 atoms. */
int duel_finish_lammps(const struct duel *duel, struct command_line *line, double *seconds,
                       struct reason *why);
