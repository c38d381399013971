#include "tests/programs/file_cases.h"

#define NESTING_MAX 3

struct drawing {
    struct shape_case *shape;
    uint64_t *dice, unit;
    bool may_overlap;
};

static int64_t draw_gap(const struct drawing *drawing)
{
    return (int64_t)(draw(drawing->dice, 2) * draw(drawing->dice, 6) * drawing->unit);
}

static int64_t draw_step(const struct drawing *drawing, int64_t span)
{
    return drawing->may_overlap && draw(drawing->dice, 3) == 0
               ? (int64_t)draw(drawing->dice, (uint64_t)span + 1)
               : span + draw_gap(drawing);
}

/* Appends a list of runs. Returns where it ends, and adds to `size`. */
/* NOLINTNEXTLINE(*recursion) */
static int64_t draw_runs(const struct drawing *drawing, unsigned depth, uint64_t *size)
{
    struct shape_case *shape = drawing->shape;
    uint64_t *dice = drawing->dice;
    bool is_list = depth == 0 && draw(dice, 4) == 0;
    int64_t end = 0;
    for (uint64_t left = 1 + draw(dice, is_list ? 200 : 3); left > 0 && shape->count < CASE_RUNS_MAX;
         left--) {
        size_t index = shape->count++;
        struct belay_run run = {.offset = draw_step(drawing, end), .count = is_list ? 1 : draw(dice, 6)};
        uint64_t repeat = 0;
        int64_t span;
        if (!is_list && depth < NESTING_MAX && draw(dice, 2)) {
            span = draw_runs(drawing, depth + 1, &repeat);
            run.nested = shape->count - index - 1;
        } else {
            repeat = run.length = draw(dice, 5) * drawing->unit;
            span = (int64_t)repeat;
        }
        run.stride = draw_step(drawing, span);
        int64_t reach = run.count > 0 ? (int64_t)(run.count - 1) * run.stride : 0;
        end = run.offset + reach + span > end ? run.offset + reach + span : end;
        if (drawing->may_overlap && draw(dice, 4) == 0) {
            run.offset += reach;
            run.stride = -run.stride;
        }
        *size += run.count * repeat;
        shape->runs[index] = run;
    }
    return end;
}

void shape_case_draw(struct shape_case *shape, uint64_t *dice, uint64_t unit, bool may_overlap)
{
    struct drawing drawing = {shape, NULL, unit, may_overlap};
    drawing.dice = dice;
    do {
        shape->count = shape->size = 0;
        shape->extent = draw_step(&drawing, draw_runs(&drawing, 0, &shape->size));
    } while (shape->size == 0);
}

struct expansion {
    struct pieces pieces;
    uint64_t to_skip, left;
};

static void add_piece(struct expansion *expansion, int64_t offset, uint64_t length)
{
    struct pieces *pieces = &expansion->pieces;
    uint64_t skipped = length < expansion->to_skip ? length : expansion->to_skip;
    expansion->to_skip -= skipped;
    length = length - skipped < expansion->left ? length - skipped : expansion->left;
    if (length == 0)
        return;
    if ((pieces->count & (pieces->count + 1)) == 0)
        CHECK(pieces->list = realloc(pieces->list, 2 * (pieces->count + 1) * sizeof(*pieces->list)));
    pieces->list[pieces->count++] = (struct belay_piece){offset + (int64_t)skipped, length};
    expansion->left -= length;
}

/* NOLINTNEXTLINE(*recursion) */
static void expand(struct expansion *expansion, const struct belay_run *runs, size_t count, int64_t origin)
{
    for (const struct belay_run *run = runs; run < runs + count; run += 1 + run->nested) {
        for (uint64_t i = 0; i < run->count; i++) {
            int64_t offset = origin + run->offset + (int64_t)i * run->stride;
            if (run->nested > 0)
                expand(expansion, run + 1, run->nested, offset);
            else
                add_piece(expansion, offset, run->length);
        }
    }
}

struct pieces shape_case_expand(const struct shape_case *shape, int64_t origin, uint64_t start,
                                uint64_t length)
{
    struct expansion expansion = {.to_skip = start, length};
    for (; expansion.left > 0; origin += shape->extent)
        expand(&expansion, shape->runs, shape->count, origin);
    return expansion.pieces;
}

int64_t pieces_end(struct pieces pieces)
{
    int64_t end = 0;
    for (const struct belay_piece *piece = pieces.list; piece < pieces.list + pieces.count; piece++)
        end = piece->offset + (int64_t)piece->length > end ? piece->offset + (int64_t)piece->length : end;
    return end;
}
