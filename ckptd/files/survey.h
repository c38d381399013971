/* At a restart the first node reads every undo log. Its **survey** spares the others that: each reads only
 * the logs of its own host and ranks (tools/belay/supervisor/survey.h). */
#pragma once

#include "ckptd/files/plan/plan.h"

/* The plan is of all logs. The caller frees the result. */
struct undo_survey *survey_make(const struct plan *plan, size_t *length);
