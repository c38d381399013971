#include "proto/base/units.h"

#include "proto/base/macros.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct unit {
    const char *names[6];
    double factor;
};

static double parse_amount(const char *text, const struct unit *units, size_t count)
{
    char *name;
    double amount = strtod(text, &name);
    bool has_number = name != text && isfinite(amount);
    name += strspn(name, " \t");
    for (const struct unit *unit = units; has_number && unit < units + count; unit++)
        for (size_t i = 0; i < ARRAY_LENGTH(unit->names) && unit->names[i]; i++)
            if (strcasecmp(name, unit->names[i]) == 0)
                return amount * unit->factor;
    return -1;
}

double parse_bytes(const char *text)
{
    static const struct unit units[] = {{{"", "b", "bytes"}, 1},
                                        {{"k", "kb", "ki", "kib"}, KIB},
                                        {{"m", "mb", "mi", "mib"}, MIB},
                                        {{"g", "gb", "gi", "gib"}, GIB},
                                        {{"t", "tb", "ti", "tib"}, 1024 * GIB}};
    return parse_amount(text, units, ARRAY_LENGTH(units));
}

double parse_milliseconds(const char *text)
{
    static const struct unit units[] = {{{"ms", "msec"}, 1},
                                        {{"", "s", "sec", "secs", "second", "seconds"}, 1e3},
                                        {{"m", "min", "mins", "minute", "minutes"}, 60e3},
                                        {{"h", "hr", "hour", "hours"}, 3600e3},
                                        {{"d", "day", "days"}, 86400e3}};
    return parse_amount(text, units, ARRAY_LENGTH(units));
}
