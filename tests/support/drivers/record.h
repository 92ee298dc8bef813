/* Hands each call to Python as JSON. What Python returns is the call's status. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

typedef unsigned long long u64;
int (*hook)(const char *name, const char *fields);

static int record(const char *name, const char *format, ...) {
    char fields[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(fields, sizeof fields, format, values);
    va_end(values);
    return hook(name, fields);
}
#define RECORD(...) record(__func__, __VA_ARGS__)
