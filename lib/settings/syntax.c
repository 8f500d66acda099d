#include "lib/settings/syntax.h"

#include <ctype.h>
#include <fcntl.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum token { TOKEN_MARK, TOKEN_EQUALS, TOKEN_COMMA, TOKEN_STRING, TOKEN_VALUE, TOKEN_KEY };

struct bracket {
    char closer;
    int line;
    /* Together these tell [0,5, 0,25] from [0,1,2] and from [0, 5]. */
    bool zero_comma, spaced_comma, decimal_point;
};

struct scanner {
    const char *at;
    FILE *out;
    int line;
    enum token previous;
    size_t depth, keys, values;
    struct bracket open[SYNTAX_DEPTH_MAX + 1]; /* 0 is the file itself */
    struct error *err;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool in_list(const struct scanner *scan)
{
    return scan->depth && scan->open[scan->depth].closer != '}';
}

static void pass(struct scanner *scan, size_t length)
{
    fwrite(scan->at, 1, length, scan->out);
    scan->at += length;
}

/* Steps over a character, keeping only the line breaks, of any system. */
static void skip(struct scanner *scan)
{
    if (scan->at[0] == '\n' || (scan->at[0] == '\r' && scan->at[1] != '\n')) {
        fputc('\n', scan->out);
        scan->line++;
    }
    scan->at++;
}

/* White space, with the no-break space and the byte-order mark that pasting leaves behind. */
static size_t space_length(const char *text)
{
    if (isspace((unsigned char)*text) || *text == '\x1a')
        return 1;
    if (starts_with(text, "\xc2\xa0"))
        return 2;
    return starts_with(text, "\xef\xbb\xbf") || starts_with(text, "\xe2\x80\x8b") ? 3 : 0;
}

static int skip_blanks(struct scanner *scan)
{
    for (;;) {
        size_t length = space_length(scan->at);
        if (*scan->at == '#' || starts_with(scan->at, "//")) {
            length = strcspn(scan->at, "\r\n");
        } else if (starts_with(scan->at, "/*")) {
            const char *end = scan->at + 2;
            while (*end && !starts_with(end, "*/"))
                end++;
            if (!*end)
                return fail_input(scan->err, "this comment has no closing */");
            length = (size_t)(end + 2 - scan->at);
        }
        if (!length)
            return 0;
        while (length--)
            skip(scan);
    }
}

static bool value_expected(const struct scanner *scan)
{
    return scan->previous == TOKEN_EQUALS ||
           (in_list(scan) && (scan->previous == TOKEN_MARK || scan->previous == TOKEN_COMMA));
}

static int begin_value(struct scanner *scan)
{
    if (!value_expected(scan))
        return fail_input(scan->err, in_list(scan) ? "a comma is missing between two values"
                                                   : "expected KEY = VALUE;");
    if (++scan->values > SYNTAX_VALUES_MAX)
        return fail_input(scan->err, "more than %d values; use an array", SYNTAX_VALUES_MAX);
    /* A list's comma is held back until here, so that one may trail. */
    if (scan->previous == TOKEN_COMMA)
        fputc(',', scan->out);
    scan->previous = TOKEN_VALUE;
    return 0;
}

static int scan_string(struct scanner *scan)
{
    if (scan->previous != TOKEN_STRING && begin_value(scan) < 0)
        return -1;
    const char *end = scan->at + 1;
    for (; *end != '"'; end++) {
        if (!*end || *end == '\n' || *end == '\r')
            return fail_input(scan->err, "this text has no closing quote");
        if (strncasecmp(end, "\\x00", 4) == 0)
            return fail_input(scan->err, "text cannot hold a zero byte");
        if (*end == '\\' && (end[1] == '"' || end[1] == '\\'))
            end++;
    }
    pass(scan, (size_t)(end + 1 - scan->at));
    scan->previous = TOKEN_STRING;
    return 0;
}

static int scan_number(struct scanner *scan)
{
    if (begin_value(scan) < 0)
        return -1;
    size_t length = strspn(scan->at, LETTERS DIGITS "+-._");
    const char *after = scan->at + length;
    char *end;
    double number = strtod(scan->at, &end);
    if (end == scan->at || end + strspn(end, "L") != after || !isfinite(number))
        return fail_input(scan->err, "'%.*s' is not a finite number", (int)length, scan->at);
    struct bracket *bracket = &scan->open[scan->depth];
    if (after[0] == ',' && isdigit((unsigned char)after[1])) {
        size_t digits = strspn(after + 1, DIGITS);
        if (!in_list(scan) || after[1 + digits] == ';' || (after[1] == '0' && digits > 1))
            return fail_input(scan->err, "'%.*s' has a decimal comma; " DECIMAL_COMMA_CURE,
                              (int)(length + 1 + digits), scan->at);
        bracket->zero_comma |= number == 0;
    }
    bracket->decimal_point |= memchr(scan->at, '.', length) != NULL;
    fprintf(scan->out, "%#.17g", number);
    scan->at = after;
    return 0;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static int scan_word(struct scanner *scan)
{
    size_t length = strspn(scan->at, LETTERS DIGITS "-_");
    if (is_word(scan->at, length, "true") || is_word(scan->at, length, "false")) {
        if (begin_value(scan) < 0)
            return -1;
    } else if (value_expected(scan)) {
        return fail_input(scan->err, "'%.*s' is not a value; put text in double quotes",
                          (int)strcspn(scan->at, ";,])}\r\n"), scan->at);
    } else if (in_list(scan)) {
        return fail_input(scan->err, "expected ',' or '%c'", scan->open[scan->depth].closer);
    } else if (scan->at[length] == '.') {
        return fail_input(scan->err, "a key has no dots; write %.*s = { KEY = VALUE; };",
                          (int)length, scan->at);
    } else if (++scan->keys > SYNTAX_KEYS_MAX) {
        return fail_input(scan->err, "more than %d keys", SYNTAX_KEYS_MAX);
    } else {
        scan->previous = TOKEN_KEY;
    }
    pass(scan, length);
    return 0;
}

static int scan_opener(struct scanner *scan)
{
    char opener = *scan->at++;
    if (begin_value(scan) < 0)
        return -1;
    if (scan->depth == SYNTAX_DEPTH_MAX)
        return fail_input(scan->err, "brackets are nested more than %d deep", SYNTAX_DEPTH_MAX);
    char closer = strchr("{}[]()", opener)[1];
    scan->open[++scan->depth] = (struct bracket){.closer = closer, .line = scan->line};
    fputc(opener == '{' ? '{' : '(', scan->out);
    scan->previous = TOKEN_MARK;
    return 0;
}

static int scan_closer(struct scanner *scan)
{
    char closer = *scan->at++;
    const struct bracket *bracket = &scan->open[scan->depth];
    if (!scan->depth)
        return fail_input(scan->err, "this '%c' closes nothing", closer);
    if (closer != bracket->closer)
        return fail_input(scan->err, "expected '%c', for the bracket on line %d", bracket->closer,
                          bracket->line);
    if (bracket->zero_comma && bracket->spaced_comma && !bracket->decimal_point)
        return fail_input(scan->err, "this list seems to have decimal commas; " DECIMAL_COMMA_CURE
                                     ", or put a space after every comma");
    fputc(closer == '}' ? '}' : ')', scan->out);
    scan->depth--;
    scan->previous = TOKEN_VALUE;
    return 0;
}

static int scan_separator(struct scanner *scan)
{
    char mark = *scan->at++;
    if (scan->previous != TOKEN_VALUE && scan->previous != TOKEN_STRING)
        return fail_input(scan->err, "a value is missing before '%c'", mark);
    if (!in_list(scan)) {
        fputc(';', scan->out);
        scan->previous = TOKEN_MARK;
        return 0;
    }
    if (mark == ';')
        return fail_input(scan->err, "expected ',' or '%c'", scan->open[scan->depth].closer);
    scan->open[scan->depth].spaced_comma |= *scan->at == ' ';
    scan->previous = TOKEN_COMMA;
    return 0;
}

static int refuse_character(const struct scanner *scan)
{
    const char *at = scan->at;
    if (starts_with(at, "@include"))
        return fail_input(scan->err,
                          "@include is not supported; keep a loop's settings in one file");
    if (*at == '\'' || starts_with(at, "“") || starts_with(at, "‘") || starts_with(at, "„"))
        return fail_input(scan->err, "put text in straight double quotes");
    if (starts_with(at, "−") || starts_with(at, "–"))
        return fail_input(scan->err, "write a minus sign as a plain hyphen");
    const char *cure = value_expected(scan) ? "; put text in double quotes" : "";
    if (*at > ' ' && *at < 0x7f)
        return fail_input(scan->err, "unexpected '%c'%s", *at, cure);
    return fail_input(scan->err, "unexpected byte 0x%02x%s", (unsigned char)*at, cure);
}

static int scan_token(struct scanner *scan)
{
    char first = *scan->at;
    bool equals = first == '=' || first == ':';
    if (equals != (scan->previous == TOKEN_KEY))
        return fail_input(scan->err,
                          equals ? "a key is missing before '='" : "expected '=' after the key");
    if (equals) {
        pass(scan, 1);
        scan->previous = TOKEN_EQUALS;
        return 0;
    }
    if (first == '"')
        return scan_string(scan);
    if (strchr(DIGITS "+-.", first))
        return scan_number(scan);
    if (strchr(LETTERS, first))
        return scan_word(scan);
    if (strchr("{[(", first))
        return scan_opener(scan);
    if (strchr("}])", first))
        return scan_closer(scan);
    return strchr(",;", first) ? scan_separator(scan) : refuse_character(scan);
}

static int scan_all(struct scanner *scan)
{
    while (skip_blanks(scan) == 0) {
        if (!*scan->at && scan->depth) {
            scan->line = scan->open[scan->depth].line;
            return fail_input(scan->err, "this bracket has no closing '%c'",
                              scan->open[scan->depth].closer);
        }
        if (!*scan->at)
            return 0;
        if (scan_token(scan) < 0)
            return -1;
        fputc(' ', scan->out);
    }
    return -1;
}

static int rewrite(const char *text, char **clean, int *line, struct error *err)
{
    size_t size;
    struct scanner scan = {.at = text, .out = open_memstream(clean, &size), .line = 1, .err = err};
    if (!scan.out)
        return fail_memory(err);
    int result = scan_all(&scan);
    *line = scan.line;
    return fclose(scan.out) == 0 ? result : fail_memory(err);
}

int syntax_parse(const char *text, size_t length, config_t *config, int *line, struct error *err)
{
    *line = 0;
    if (length > SYNTAX_BYTES_MAX)
        return fail_input(err, "larger than %d MiB, so not settings", SYNTAX_BYTES_MAX >> 20);
    if (length >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return fail_input(err, "the text is UTF-16; save it as UTF-8");
    if (memchr(text, 0, length))
        return fail_input(err, "has zero bytes, so is not UTF-8 text");
    char *terminated = strndup(text, length), *clean = NULL;
    int result = terminated ? rewrite(terminated, &clean, line, err) : fail_memory(err);
    if (result == 0 && !config_read_string(config, clean)) {
        *line = config_error_line(config);
        result = fail_input(err, "%s", config_error_text(config));
    }
    free(terminated);
    free(clean);
    return result;
}

/* A pipe is refused: reloading could not read it again, and would wait for ever. */
static char *read_open_file(int file, const char *path, size_t *length, struct error *err)
{
    struct stat about;
    if (fstat(file, &about) < 0 || !S_ISREG(about.st_mode)) {
        fail_input(err, "%s: not a regular file", path);
        return NULL;
    }
    if (about.st_size > SYNTAX_BYTES_MAX) {
        fail_input(err, "%s: larger than %d MiB, so not settings", path, SYNTAX_BYTES_MAX >> 20);
        return NULL;
    }
    *length = (size_t)about.st_size;
    char *text = malloc(*length + 1);
    ssize_t got = text ? read(file, text, *length + 1) : -1;
    if (got == about.st_size)
        return text;
    if (got < 0)
        fail_errno(err, ERROR_RUNTIME, "%s", path);
    else
        fail_input(err, "%s: changed while it was read", path);
    free(text);
    return NULL;
}

char *syntax_read_file(const char *path, size_t *length, struct error *err)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (file < 0) {
        fail_errno(err, ERROR_INPUT, "%s", path);
        return NULL;
    }
    char *text = read_open_file(file, path, length, err);
    close(file);
    return text;
}
