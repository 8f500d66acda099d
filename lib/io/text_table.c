/*
 * A table is read in four steps: find where the titles end, find the separator from all the rows
 * together, read the cells, and decide whether the first column only counts the rows.
 */
#include "lib/io/text_table.h"

#include <ctype.h>
#include <fcntl.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

enum { NUMBER_MAX = 127, SHOWN_MAX = 40 };

struct span {
    const char *at, *end;
};

/* A place in the text. `line` has neither its comment nor its ending. */
struct cursor {
    struct span line, rest;
    size_t number;
};

struct reading {
    struct cursor title; /* the last line before the rows; its number is 0 if there is none */
    struct cursor first; /* row */
    char separator;      /* ';', ',', or ' ' for any run of spaces and tabs */
    locale_t locale;
    size_t indent, columns, rows; /* `indent` counts the empty cells that begin each row */
    size_t count, room;
    double *values;
    /* The first lines that have a decimal point, and a comma within a number; or 0. */
    size_t point_line, comma_line;
    bool comma_is_decimal; /* some number's comma cannot be one that groups thousands */
};

static size_t length_of(struct span span)
{
    return (size_t)(span.end - span.at);
}

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool holds(struct span span, char c)
{
    return span.at && memchr(span.at, c, length_of(span));
}

static struct span trimmed(struct span span, const char *set)
{
    while (span.at < span.end && is_among(*span.at, set))
        span.at++;
    while (span.at < span.end && is_among(span.end[-1], set))
        span.end--;
    return span;
}

static bool begins_with(struct span span, const char *start)
{
    return length_of(span) >= strlen(start) && strncasecmp(span.at, start, strlen(start)) == 0;
}

/* What programs write for a missing value must not pass for a title or a comment. */
static bool begins_with_missing_value(struct span span)
{
    static const char *const words[] = {"#N/A",   "#NV",   "#DIV/0!", "#VALUE!", "#REF!",
                                        "#NAME?", "#NUM!", "#NULL!",  "NA",      "N/A",
                                        "None",   "null",  "nan",     "inf",     "infinity"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        size_t length = strlen(words[i]);
        if (begins_with(span, words[i]) &&
            (length == length_of(span) || is_among(span.at[length], " \t,;\"")))
            return true;
    }
    return false;
}

static struct span without_comment(struct span line)
{
    line = trimmed(line, " \t");
    if (begins_with(line, "%") || begins_with(line, "!") || begins_with(line, "//") ||
        (begins_with(line, "\"#") && !begins_with_missing_value(trimmed(line, "\""))))
        line.end = line.at;
    const char *mark = memchr(line.at, '#', length_of(line));
    if (mark && !begins_with_missing_value((struct span){mark, line.end}))
        line.end = mark;
    return trimmed(line, " \t");
}

/* Moves to the next line that holds more than separators. */
static bool next_line(struct cursor *cursor)
{
    struct span *rest = &cursor->rest;
    while (rest->at < rest->end) {
        struct span line = {rest->at, rest->at};
        while (line.end < rest->end && *line.end != '\n' && *line.end != '\r')
            line.end++;
        rest->at = line.end;
        rest->at += begins_with(*rest, "\r\n") ? 2 : rest->at < rest->end;
        cursor->number++;
        cursor->line = without_comment(line);
        if (length_of(trimmed(cursor->line, " \t,;\"")))
            return true;
    }
    return false;
}

/* Takes the first cell off `line`, whose `at` is NULL after the last cell. */
static struct span next_cell(struct span *line, char separator)
{
    struct span cell = {line->at, line->at};
    for (bool quoted = false; cell.end < line->end; cell.end++) {
        quoted ^= *cell.end == '"';
        if (!quoted && (*cell.end == separator || (separator == ' ' && *cell.end == '\t')))
            break;
    }
    *line = cell.end < line->end ? trimmed((struct span){cell.end + 1, line->end}, " \t")
                                 : (struct span){0};
    return trimmed(cell, " \t\"");
}

/* Separators at the end of a line add no cells. */
static size_t count_cells(struct span line, char separator)
{
    size_t count = 0;
    for (size_t place = 1; line.at; place++)
        if (length_of(next_cell(&line, separator)))
            count = place;
    return count;
}

/* A comma is read as a decimal point, and Fortran's exponent D as E. */
static bool read_number(const struct reading *reading, struct span cell, double *value)
{
    char text[NUMBER_MAX + 1], *end;
    size_t length = length_of(cell);
    if (length == 0 || length > NUMBER_MAX)
        return false;
    for (size_t i = 0; i < length; i++) {
        char c = cell.at[i];
        if (c == 'x' || c == 'X')
            return false;
        text[i] = (char)(c == ',' ? '.' : c == 'D' || c == 'd' ? 'e' : c);
    }
    text[length] = '\0';
    *value = strtod_l(text, &end, reading->locale);
    return end == text + length;
}

/* Such as "line 3: 'abc'". Bytes that a terminal would act on are left out. */
struct quote {
    char text[SHOWN_MAX + 40];
};

static struct quote quote(size_t line, struct span span)
{
    char shown[SHOWN_MAX + 1] = "";
    for (size_t i = 0; span.at && i < min_size(length_of(span), SHOWN_MAX); i++)
        shown[i] = (char)(span.at[i] == '\t'                       ? ' '
                          : span.at[i] >= ' ' && span.at[i] <= '~' ? span.at[i]
                                                                   : '?');
    struct quote result;
    snprintf(result.text, sizeof result.text, "line %zu: '%s'", line, shown);
    return result;
}

/* Titles. */

/* A row that is spoilt must give an error, so anything that starts like a number is a row. */
static bool is_row(struct span line)
{
    line = trimmed(line, " \t,;\"'([+-.");
    /* The typographic minus, and the full-width digits. */
    if (begins_with(line, "\xe2\x88\x92") || begins_with(line, "\xef\xbc"))
        return true;
    return length_of(line) && (isdigit((unsigned char)*line.at) || begins_with_missing_value(line));
}

static bool begins_with_empty_cell(struct span line)
{
    return is_among(*trimmed(line, "\"").at, ",;");
}

static bool numbers_columns(struct span line)
{
    line = trimmed(line, ",;\"");
    return begins_with(line, "0") &&
           (length_of(line) == 1 || begins_with(line, "0,1") || begins_with(line, "0;1"));
}

static int find_rows(struct reading *reading, struct span text, struct error *err)
{
    if (begins_with(text, "\xff\xfe") || begins_with(text, "\xfe\xff"))
        return fail_input(err, "the text is in UTF-16; save it as UTF-8");
    text.at += begins_with(text, "\xef\xbb\xbf") ? 3 : 0;
    struct cursor cursor = {.rest = text};
    while (next_line(&cursor)) {
        if (!is_row(cursor.line)) {
            reading->title = cursor;
            continue;
        }
        /* pandas numbers the columns, above an index that has no name. */
        struct cursor second = cursor;
        bool numbered = begins_with_empty_cell(cursor.line) && numbers_columns(cursor.line) &&
                        next_line(&second) && !begins_with_empty_cell(second.line);
        if (numbered)
            reading->title = cursor;
        reading->first = numbered ? second : cursor;
        return 0;
    }
    return fail_input(err, "not FITS or .npy, and no line of its text begins with a number; give "
                           "numbers alone, or an index and a value on each line");
}

/* Whether the title has a name for each column. */
static bool has_header(const struct reading *reading)
{
    return reading->title.number && count_cells(reading->title.line, reading->separator) ==
                                        reading->indent + reading->columns;
}

/* Such as "tip,0.3" above two columns, or "about 0.3" above one. */
static bool title_may_be_row(const struct reading *reading)
{
    struct span line = reading->title.line, cell = line;
    double value;
    if (reading->columns > 1)
        return has_header(reading) && length_of(next_cell(&line, reading->separator)) &&
               read_number(reading, next_cell(&line, reading->separator), &value);
    while (line.at)
        cell = next_cell(&line, ' ');
    return read_number(reading, cell, &value) && holds(cell, '.');
}

/* Neither a row nor a column may be lost with the title. */
static int check_title(const struct reading *reading, struct error *err)
{
    if (!reading->title.number)
        return 0;
    size_t names = count_cells(reading->title.line, reading->separator);
    if (names > reading->indent + reading->columns && reading->separator != ' ' &&
        reading->first.line.end[-1] == reading->separator)
        return fail_input(err, "%s names %zu columns, but the last is empty; fill or remove it",
                          quote(reading->title.number, reading->title.line).text, names);
    if (!title_may_be_row(reading))
        return 0;
    return fail_input(err, "%s may be a header or a row; put # before it, or give numbers alone",
                      quote(reading->title.number, reading->title.line).text);
}

/* The separator. */

struct signs {
    bool semicolon, comma;
    bool gap;           /* spaces between two cells, with no comma beside them */
    bool spaced_comma;  /* a comma with a space beside it */
    bool only_one_cell; /* every row could be one number with a decimal comma */
};

static void note_signs(const struct reading *reading, struct span line, struct signs *signs)
{
    signs->semicolon |= holds(line, ';');
    line = trimmed(line, " \t,");
    bool quoted = false;
    for (const char *c = line.at; c < line.end; c++) {
        quoted ^= *c == '"';
        signs->comma |= !quoted && *c == ',';
        if (quoted || !is_among(*c, " \t"))
            continue;
        bool after_comma = c[-1] == ',';
        while (is_among(c[1], " \t"))
            c++;
        *(after_comma || c[1] == ',' ? &signs->spaced_comma : &signs->gap) = true;
    }
    double value;
    signs->only_one_cell &= read_number(reading, line, &value);
}

static int find_separator(struct reading *reading, struct error *err)
{
    struct signs signs = {.only_one_cell = true};
    struct cursor cursor = reading->first, with_comma = cursor;
    bool all_have_comma = true;
    do {
        note_signs(reading, cursor.line, &signs);
        all_have_comma &= holds(trimmed(cursor.line, ","), ',');
        with_comma = holds(trimmed(with_comma.line, ","), ',') ? with_comma : cursor;
    } while (next_line(&cursor));
    bool spaces = signs.gap && !signs.spaced_comma;
    reading->separator = (char)(signs.semicolon ? ';' : spaces ? ' ' : ',');
    if (signs.semicolon || !signs.comma || !signs.only_one_cell)
        return 0;

    /* "0,3" is one number or two, and only the header can say which. */
    struct span title = reading->title.line;
    size_t names = reading->title.number ? count_cells(title, ',') : 0;
    bool one_word = names == 1 && count_cells(title, ' ') == 1;
    if (one_word || (names == 1 && !all_have_comma))
        reading->separator = ';';
    else if (names != 2)
        return fail_input(err,
                          "%s may be one number with a decimal comma, or two; name the columns "
                          "in a first line, such as 'gain' or 'x,y'",
                          quote(with_comma.number, with_comma.line).text);
    return 0;
}

/* The cells. */

/* Such as "1,234", but not "0,234" or "1,23". */
static bool may_group_thousands(struct span cell)
{
    cell = trimmed(cell, "+-");
    size_t length = length_of(cell);
    return length >= 5 && length <= 7 && cell.end[-4] == ',' && *cell.at != '0' &&
           isdigit((unsigned char)cell.end[-2]);
}

static int add_cell(struct reading *reading, struct span cell, size_t line, struct error *err)
{
    double value;
    if (length_of(cell) == 0)
        return fail_input(err, "line %zu has an empty cell; give it a value", line);
    if (!read_number(reading, cell, &value))
        return fail_input(err, "%s is not a number; correct it, or put # before a line of text",
                          quote(line, cell).text);
    if (holds(cell, '.') && !reading->point_line)
        reading->point_line = line;
    if (holds(cell, ',')) {
        reading->comma_line = reading->comma_line ? reading->comma_line : line;
        reading->comma_is_decimal |= reading->separator == ';' || !may_group_thousands(cell);
    }
    if (reading->count == reading->room) {
        reading->room = 2 * reading->room + 64;
        double *more = realloc(reading->values, reading->room * sizeof *more);
        if (!more)
            return fail_memory(err);
        reading->values = more;
    }
    reading->values[reading->count++] = value;
    return 0;
}

static int read_row(struct reading *reading, const struct cursor *cursor, struct error *err)
{
    struct span line = cursor->line;
    size_t cells = count_cells(line, reading->separator);
    for (size_t i = 0; i < cells; i++) {
        struct span cell = next_cell(&line, reading->separator);
        if (reading->count == 0 && length_of(cell) == 0)
            reading->indent++;
        else if ((i >= reading->indent || length_of(cell)) &&
                 add_cell(reading, cell, cursor->number, err) < 0)
            return -1;
    }
    if (reading->rows++ == 0)
        reading->columns = reading->count;
    if (reading->count == reading->rows * reading->columns && reading->columns &&
        cells == reading->indent + reading->columns)
        return 0;
    return fail_input(err,
                      "line %zu has %zu cell(s), but line %zu has %zu; give each row as many, or "
                      "put # before a line that is no row",
                      cursor->number, cells, reading->first.number,
                      reading->indent + reading->columns);
}

static int read_rows(struct reading *reading, struct error *err)
{
    struct cursor cursor = reading->first;
    do {
        if (read_row(reading, &cursor, err) < 0)
            return -1;
    } while (next_line(&cursor));
    if (reading->comma_line && reading->point_line)
        return fail_input(err,
                          "line %zu has a comma within a number, and line %zu a point; use one "
                          "decimal sign, and none for thousands",
                          reading->comma_line, reading->point_line);
    if (reading->comma_line && !reading->comma_is_decimal)
        return fail_input(err,
                          "line %zu: the comma in a number such as 1,234 may mark decimals or "
                          "thousands; use a decimal point, and no sign for thousands",
                          reading->comma_line);
    return 0;
}

/* The index. */

static bool are_whole(const double *values, size_t count, size_t stride)
{
    for (size_t i = 0; i < count; i++)
        if (isfinite(values[i * stride]) && values[i * stride] != floor(values[i * stride]))
            return false;
    return true;
}

/* How many values are 1 above the value before them. */
static size_t count_steps(const double *values, size_t count, size_t stride)
{
    size_t steps = 0;
    for (size_t i = 1; i < count; i++)
        steps += values[i * stride] == values[(i - 1) * stride] + 1;
    return steps;
}

/*
 * Copies each row, less its first cell, to the place that this cell gives, counted from 0 or 1.
 * Returns false, with the lowest index that no row has, unless each place gets one row.
 */
static bool sort_by_index(const struct reading *reading, double *sorted, bool *filled,
                          size_t *missing)
{
    size_t first = 1, width = reading->columns - 1;
    for (size_t i = 0; i < reading->rows; i++)
        first = reading->values[i * reading->columns] == 0 ? 0 : first;
    for (size_t i = 0; i < reading->rows; i++) {
        const double *row = reading->values + i * reading->columns;
        double place = row[0] - (double)first;
        if (!(place >= 0 && place < (double)reading->rows && place == floor(place)))
            continue;
        filled[(size_t)place] = true;
        memcpy(sorted + (size_t)place * width, row + 1, width * sizeof *row);
    }
    for (*missing = first; *missing - first < reading->rows; ++*missing)
        if (!filled[*missing - first])
            return false;
    return true;
}

/*
 * Gives 1 if the first column is an index, and 0 if it holds values. `complete` says that it has
 * every number from 0 or 1 on, once. A wide table of whole numbers is a map, which may well begin
 * its rows so.
 */
static int judge_first_column(const struct reading *reading, bool complete, size_t missing,
                              struct error *err)
{
    size_t rows = reading->rows, columns = reading->columns;
    bool header = has_header(reading), whole = are_whole(reading->values, reading->count, 1);
    if (complete && (header || (columns == 2 && rows > 2)))
        return 1;
    if (complete && (columns == 2 || (rows > 2 && !whole)))
        return fail_input(err, "the first column may count the rows or hold values; for an index "
                               "add a header such as 'mode gain', and else save FITS or .npy");
    bool counts = rows > 2 && are_whole(reading->values, rows, columns) &&
                  2 * count_steps(reading->values, rows, columns) >= rows &&
                  (rows > 4 || reading->values[(rows - 1) * columns] > 1);
    if (!complete && counts && (header || columns == 2))
        return fail_input(err,
                          "the first column counts the rows, but lacks %zu; give every index once, "
                          "from 0 or 1",
                          missing);
    return 0;
}

static void swap_columns(struct reading *reading)
{
    for (double *row = reading->values; row < reading->values + reading->count; row += 2) {
        double first = row[0];
        row[0] = row[1];
        row[1] = first;
    }
}

/* Under a header, the index may also be the second of two columns. */
static void put_index_first(struct reading *reading)
{
    size_t rows = reading->rows;
    if (reading->columns == 2 && rows > 2 && has_header(reading) &&
        count_steps(reading->values + 1, rows, 2) + 1 == rows &&
        (reading->values[1] == 0 || reading->values[1] == 1) &&
        !are_whole(reading->values, rows, 2))
        swap_columns(reading);
}

static int remove_index(struct reading *reading, struct error *err)
{
    if (reading->columns < 2)
        return 0;
    put_index_first(reading);
    double *sorted = calloc(reading->count, sizeof *sorted);
    bool *filled = calloc(reading->rows, sizeof *filled);
    size_t missing = 0;
    bool complete = sorted && filled && sort_by_index(reading, sorted, filled, &missing);
    int found =
        sorted && filled ? judge_first_column(reading, complete, missing, err) : fail_memory(err);
    free(filled);
    free(found > 0 ? reading->values : sorted);
    if (found > 0) {
        reading->values = sorted;
        reading->count = reading->rows * --reading->columns;
    }
    return found < 0 ? -1 : 0;
}

/* Without an index, pandas still numbers the columns, and that line looks like a row. */
static int check_first_row(const struct reading *reading, struct error *err)
{
    size_t columns = reading->columns;
    if (has_header(reading) || columns < 3 || reading->values[0] != 0 ||
        count_steps(reading->values, columns, 1) + 1 < columns ||
        are_whole(reading->values, reading->count, 1))
        return 0;
    return fail_input(err,
                      "%s may number the columns or hold values; put # before a header, and else "
                      "save FITS or .npy",
                      quote(reading->first.number, reading->first.line).text);
}

int text_table_parse(struct text_table *table, const char *text, size_t size, struct error *err)
{
    *table = (struct text_table){0};
    struct reading reading = {.locale = newlocale(LC_ALL_MASK, "C", NULL)};
    if (!reading.locale)
        return fail_memory(err);
    bool failed = find_rows(&reading, (struct span){text, text + size}, err) < 0 ||
                  find_separator(&reading, err) < 0 || read_rows(&reading, err) < 0 ||
                  check_title(&reading, err) < 0 || check_first_row(&reading, err) < 0 ||
                  remove_index(&reading, err) < 0;
    freelocale(reading.locale);
    if (failed) {
        free(reading.values);
        return -1;
    }
    table->values = reading.values;
    table->shape = reading.rows == 1 || reading.columns == 1
                       ? shape_1d(reading.count)
                       : shape_2d(reading.columns, reading.rows);
    return 0;
}

static int read_descriptor(struct text_table *table, int descriptor, struct error *err)
{
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) < 0)
        return fail_errno(err, ERROR_INPUT, "cannot read it");
    size_t size = (size_t)status.st_size;
    if (size > TEXT_TABLE_MAX_BYTES)
        return fail_input(err, "text may have at most %zu MiB; save it as FITS or .npy",
                          TEXT_TABLE_MAX_BYTES >> 20);
    char *text = malloc(size + 1);
    if (!text)
        return fail_memory(err);
    int result = read(descriptor, text, size + 1) == (ssize_t)size
                     ? text_table_parse(table, text, size, err)
                     : fail_runtime(err, "it changed while it was read, or cannot be read whole");
    free(text);
    return result;
}

int text_table_read(struct text_table *table, const char *path, struct error *err)
{
    *table = (struct text_table){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int result = read_descriptor(table, descriptor, err);
    if (descriptor >= 0)
        close(descriptor);
    return result < 0 ? fail_prefix(err, "%s", path) : 0;
}
