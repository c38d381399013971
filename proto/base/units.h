/* Amounts as people type them: in any letter case, with or without a space before the unit. */
#pragma once

/* Each returns a negative number for what is not one. */

/* 512M, 1.5 GiB. Every multiple is of 1024. */
double parse_bytes(const char *text);
/* 90s, 10m, 2 hours. A bare number is of seconds. */
double parse_milliseconds(const char *text);
