/* How every layer reports a failure: a kind, which is the exit status, and one line of text. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

enum error_kind {
    ERROR_NONE = 0,
    ERROR_RUNTIME = 1, /* the system or a device failed */
    ERROR_INPUT = 2,   /* bad usage, settings or data */
};

struct error {
    enum error_kind kind;
    char text[1024];
};

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Control characters in the text become '?', so that it stays one line whatever a user named. */
void error_format(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);
void error_format_errno(struct error *err, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(3);
void error_format_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

static inline int error_result(void)
{
    return -1;
}

/*
 * These macros fill `err`, which may be NULL, and yield -1 for the caller to return. They are
 * macros so that static analysis sees the -1.
 */
#define fail_input(err, ...) (error_format(err, ERROR_INPUT, __VA_ARGS__), error_result())
#define fail_runtime(err, ...) (error_format(err, ERROR_RUNTIME, __VA_ARGS__), error_result())
#define fail_memory(err) fail_runtime(err, "out of memory")
/* Appends ": " and the text of errno. */
#define fail_errno(err, kind, ...) (error_format_errno(err, kind, __VA_ARGS__), error_result())
/* Puts context and ": " before an error that is already set. */
#define fail_prefix(err, ...) (error_format_prefix(err, __VA_ARGS__), error_result())

#ifdef __cplusplus
}
#endif

#endif
