#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Builds the text in a buffer of its own, because the arguments may point into `err`. */
__attribute__((format(printf, 4, 0))) static void compose(struct error *err, enum error_kind kind,
                                                          const char *cause, const char *format,
                                                          va_list args)
{
    char text[sizeof err->text];
    vsnprintf(text, sizeof text, format, args);
    size_t length = strlen(text);
    if (cause)
        snprintf(text + length, sizeof text - length, ": %s", cause);
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    memcpy(err->text, text, strlen(text) + 1);
    err->kind = kind;
}

void error_format(struct error *err, enum error_kind kind, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    compose(err, kind, NULL, format, args);
    va_end(args);
}

void error_format_errno(struct error *err, enum error_kind kind, const char *format, ...)
{
    if (!err)
        return;
    int number = errno;
    char buffer[128];
    va_list args;
    va_start(args, format);
    compose(err, kind, strerror_r(number, buffer, sizeof buffer), format, args);
    va_end(args);
    errno = number;
}

void error_format_prefix(struct error *err, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    compose(err, err->kind, err->text, format, args);
    va_end(args);
}
