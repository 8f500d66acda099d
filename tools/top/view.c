#include "tools/top/view.h"

#include <curses.h>
#include <inttypes.h>
#include <langinfo.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/memory.h"
#include "lib/status/report.h"

enum { GOOD = 1, WARY, BAD, PLOT };
enum { LEAST_COLUMNS = 40, LEAST_LINES = 8, MARGIN = 11, MODES_COLUMN = 49, LATENCY_ROW = 6 };

void view_prepare(void)
{
    if (!has_colors() || getenv("NO_COLOR") || start_color() == ERR)
        return;
    short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
    init_pair(GOOD, COLOR_GREEN, background);
    init_pair(WARY, COLOR_YELLOW, background);
    init_pair(BAD, COLOR_RED, background);
    init_pair(PLOT, COLOR_CYAN, background);
}

/* Writes at the cursor, and stops short of the right edge, where curses would wrap. */
PRINTF_LIKE(2) static void add(attr_t style, const char *format, ...)
{
    char text[1200];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    attrset(style);
    for (const char *at = text; *at;) {
        wchar_t character;
        size_t length = mbrtowc(&character, at, strlen(at), &(mbstate_t){0});
        int width = length <= MB_CUR_MAX ? wcwidth(character) : -1;
        if (getcurx(stdscr) + abs(width) >= COLS)
            break;
        addnstr(width < 0 ? "?" : at, width < 0 ? 1 : (int)length);
        at += length <= MB_CUR_MAX ? length : 1;
    }
}

/* False if the place is off the screen or on the last line, which is the footer's. */
static bool go(int row, int column)
{
    return row < LINES - 1 && move(row, column) == OK;
}

static bool begin_row(int row, const char *label)
{
    if (!go(row, 0))
        return false;
    add(A_BOLD, "%-*s", MARGIN, label);
    return true;
}

static const char *block(int eighths)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const plain[] = {" ", "_", "_", ".", ".", ":", ":", "#", "#"};
    bool unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    return (unicode ? blocks : plain)[eighths < 0 ? 0 : eighths > 8 ? 8 : eighths];
}

/* Only a locked loop is green, since a closed one may be doing no good. */
static void draw_loop(const struct status *status)
{
    begin_row(1, "Loop");
    const char *why = status->closed ? status->trouble : status->open_reason;
    if (!status->closed)
        add(A_BOLD | COLOR_PAIR(WARY), "open");
    else if (*why)
        add(A_BOLD | COLOR_PAIR(BAD), "closed, in trouble");
    else if (status->locked)
        add(A_BOLD | COLOR_PAIR(GOOD), "closed, locked");
    else
        add(A_BOLD | COLOR_PAIR(PLOT), "closed, not locked");
    if (*why)
        add(A_NORMAL, ": %s", why);
}

static void draw_heading(const struct view *view)
{
    static const short colours[STATUS_STATES] = {BAD, WARY, GOOD, WARY, BAD};
    const struct status *status = &view->status;
    go(0, 0);
    add(A_BOLD, "%-*s ", MARGIN - 1, view->name);
    add(A_BOLD | COLOR_PAIR(colours[status->state]), "%s", status_state_name(status->state));
    if (status->state != STATUS_STOPPED && status_age(status) > 2)
        add(A_BOLD | COLOR_PAIR(BAD), ", but silent for %.0f s", status_age(status));
    long up = (long)fmin(fmax(status->updated - status->started, 0), 1e9);
    add(A_NORMAL, "   pid %" PRIu64 "   up %ld:%02ld:%02ld   generation %" PRIu64, status->pid,
        up / 3600, up / 60 % 60, up % 60, status->generation);
    draw_loop(status);
}

static void add_count(uint64_t count, const char *what)
{
    add(count ? COLOR_PAIR(WARY) : A_NORMAL, "   %" PRIu64 " %s", count, what);
}

static void draw_counters(const struct status *status)
{
    begin_row(2, "Input");
    if (status->sensor_count > 1)
        add(A_NORMAL, "%" PRIu64 " sensors   %.1f Hz", status->sensor_count, status->rate_hz);
    else
        add(A_NORMAL, "%s   %.1f Hz", status->input, status->rate_hz);
    if (isfinite(status->flux) && !status_names_sensors(status))
        add(A_NORMAL, "   flux %.6g", status->flux);
    begin_row(3, "Frames");
    add(A_NORMAL, "%" PRIu64, status->frames);
    add_count(status->missed, "missed");
    add_count(status->rejected, "rejected");
    if (status->held)
        add_count(status->held, "held");
    begin_row(4, "Saturation");
    add(status->saturated_modes ? COLOR_PAIR(WARY) : A_NORMAL, "%" PRIu64 " of %" PRIu64 " modes",
        status->saturated_modes, status->modes);
    add_count(status->clipped, "actuators");
    add_count(status->saturated_frames, "frames so far");
    begin_row(5, "Recording");
    add(A_NORMAL, status->recording ? "on" : "off");
    if (status->recorded || status->dropped) {
        add(A_NORMAL, "   %" PRIu64 " recorded", status->recorded);
        add_count(status->dropped, "dropped");
    }
}

/* Whole octaves of the histogram, from the one with the fastest frame to that with the slowest. */
struct plot {
    double counts[LATENCY_BINS], most;
    size_t first, count;
    size_t merged, width; /* bins in a bar, and columns that it takes */
};

static bool plan_plot(const struct view *view, struct plot *plot)
{
    size_t first = LATENCY_BINS, end = 0, octave = LATENCY_BINS_PER_OCTAVE;
    const uint64_t *bins = view->status.latency.bins;
    for (size_t bin = 0; bin < LATENCY_BINS; bin++) {
        if (bins[bin] > view->baseline[bin]) {
            first = min_size(first, bin / octave * octave);
            end = round_up(bin + 1, octave);
        }
    }
    if (!end)
        return false;
    size_t room = (size_t)COLS - MARGIN - 2;
    *plot = (struct plot){.first = first, .merged = 1};
    while ((end - first) / plot->merged > room)
        plot->merged *= 2;
    plot->count = (end - first) / plot->merged;
    plot->width = min_size(room / plot->count, 3);
    for (size_t bin = first; bin < end; bin++) {
        double *bar = &plot->counts[(bin - first) / plot->merged];
        *bar += bins[bin] > view->baseline[bin] ? (double)(bins[bin] - view->baseline[bin]) : 0;
        plot->most = fmax(plot->most, *bar);
    }
    return true;
}

static void draw_axis(const struct plot *plot, int row)
{
    begin_row(row, "");
    size_t bars_per_octave = LATENCY_BINS_PER_OCTAVE / plot->merged;
    for (size_t bar = 0; bar < plot->count; bar += bars_per_octave) {
        int column = MARGIN + (int)(bar * plot->width);
        double us = latency_bin_edge(plot->first + bar * plot->merged);
        if (column < getcurx(stdscr) || column + 7 >= COLS || !go(row, column))
            continue;
        if (us < 1000)
            add(A_NORMAL, us < 10 ? "|%.1fus " : "|%.0fus ", us);
        else
            add(A_NORMAL, us < 1e4 ? "|%.1fms " : "|%.0fms ", us / 1000);
    }
}

/* The height is logarithmic, so that one late frame shows beside a billion punctual ones. */
static void draw_histogram(const struct view *view, int top, int height)
{
    struct plot plot;
    if (!plan_plot(view, &plot))
        return;
    for (int level = 0; level < height && go(top + height - 1 - level, 0); level++) {
        if (level == height - 1)
            add(A_NORMAL, "%*.*g", MARGIN - 1, plot.most < 1e9 ? 9 : 3, plot.most);
        else if (level == 0)
            add(A_NORMAL, "%*s", MARGIN - 1, "log scale");
        go(top + height - 1 - level, MARGIN);
        for (size_t column = 0; column < plot.count * plot.width; column++) {
            double share = log1p(plot.counts[column / plot.width]) / log1p(plot.most);
            add(COLOR_PAIR(PLOT), "%s", block((int)ceil(share * height * 8) - level * 8));
        }
    }
    draw_axis(&plot, top + height);
}

static void draw_latency(const struct view *view, int height)
{
    const struct latency *latency = &view->status.latency;
    begin_row(LATENCY_ROW, "Latency");
    add(A_NORMAL, "p50 %.1f   p99 %.1f   p99.9 %.1f   max %.1f us", latency->p50, latency->p99,
        latency->p999, latency->max);
    if (height > 0)
        draw_histogram(view, LATENCY_ROW + 1, height);
}

/* A name on another host is too long for its column, and comes last. */
static void draw_device(const struct device_status *device)
{
    const char *slash = strrchr(device->name, '/');
    add(device->lost ? A_BOLD | COLOR_PAIR(BAD) : A_NORMAL,
        "  %-9.9s %9.1f  %-8.8s %6" PRIu64 " %s%.*s", slash ? slash + 1 : device->name,
        device->time_us, device->engine, device->rows, device->lost ? "lost " : "",
        slash ? (int)(slash - device->name) : 0, device->name);
}

/* Leaves `room` of `count` rows shown, or all that are urgent if those are more. */
static void choose_rows(bool *shown, const bool *urgent, size_t count, int room)
{
    int left = (int)count;
    for (size_t i = count; i-- > 0;)
        left -= !(shown[i] = urgent[i] || left <= room);
}

static void draw_sensor(const struct sensor_status *sensor)
{
    add(A_NORMAL, "%-11.11s %6.1f ", sensor->name, sensor->time_us);
    if (!sensor->flowing)
        add(A_BOLD | COLOR_PAIR(BAD), "%9s", "silent");
    else if (isfinite(sensor->flux))
        add(A_NORMAL, "%9.4g", sensor->flux);
    else
        add(A_NORMAL, "%9s", "");
    add(sensor->missed ? COLOR_PAIR(WARY) : A_NORMAL, " %8" PRIu64, sensor->missed);
    add(sensor->rejected ? COLOR_PAIR(WARY) : A_NORMAL, " %8" PRIu64, sensor->rejected);
}

/* If the sensors do not all fit, silent sensors come first, and then the one that rejects most. */
static void draw_sensors(const struct status *status, int row, int room)
{
    bool shown[SENSORS_MAX], urgent[SENSORS_MAX] = {0};
    size_t worst = 0;
    int silent = 0;
    for (size_t i = 0; i < status->sensor_count; i++) {
        silent += urgent[i] = !status->sensors[i].flowing;
        worst = status->sensors[i].rejected > status->sensors[worst].rejected ? i : worst;
    }
    urgent[worst] |= silent < room;
    choose_rows(shown, urgent, status->sensor_count, room);
    char title[32] = "Sensor";
    if ((int)status->sensor_count > room)
        snprintf(title, sizeof title, "Sensor (+%d)", (int)status->sensor_count - room);
    if (go(row++, 0))
        add(A_BOLD, "%-13s %4s %9s %8s %8s", title, "us", "Flux", "Missed", "Rejected");
    for (size_t i = 0; i < status->sensor_count; i++)
        if (shown[i] && room-- > 0 && go(row++, 0))
            draw_sensor(&status->sensors[i]);
}

/* If the mirrors do not all fit, those that clip come first. */
static void draw_mirrors(const struct status *status, int row, int column, int room)
{
    bool shown[MIRRORS_MAX], urgent[MIRRORS_MAX] = {0};
    for (size_t i = 0; i < status->mirror_count; i++)
        urgent[i] = status->mirrors[i].clipped;
    choose_rows(shown, urgent, status->mirror_count, room);
    char title[32] = "Mirror";
    if ((int)status->mirror_count > room)
        snprintf(title, sizeof title, "Mirror (+%d)", (int)status->mirror_count - room);
    if (go(row++, column))
        add(A_BOLD, "%-13s %4s %8s", title, "us", "Clipped");
    for (size_t i = 0; i < status->mirror_count; i++) {
        const struct mirror_status *mirror = &status->mirrors[i];
        if (!shown[i] || room-- <= 0 || !go(row++, column))
            continue;
        add(A_NORMAL, "%-11.11s %6.1f", mirror->name, mirror->time_us);
        add(mirror->clipped ? COLOR_PAIR(WARY) : A_NORMAL, " %8" PRIu64, mirror->clipped);
    }
}

/*
 * The rows of the tables of sensors and mirrors, which stand side by side, without their heading.
 */
static int unit_rows(const struct status *status)
{
    return (int)max_size(status_names_sensors(status) ? status->sensor_count : 0,
                         status_names_mirrors(status) ? status->mirror_count : 0);
}

static void draw_units(const struct status *status, int row, int room)
{
    if (status_names_sensors(status))
        draw_sensors(status, row, room);
    if (status_names_mirrors(status))
        draw_mirrors(status, row, status_names_sensors(status) ? MODES_COLUMN : 0, room);
}

/* A named sensor or mirror has a row elsewhere, so its stage is listed only to head its devices. */
static bool stage_is_listed(const struct status *status, size_t stage, const bool *hidden)
{
    bool listed = !stage_status_sensor(&status->stages[stage]) &&
                  !stage_status_mirror(&status->stages[stage]);
    for (size_t i = 0; i < status->device_count; i++)
        listed |= status->devices[i].stage == stage && !hidden[i];
    return listed;
}

/* `hidden` has an item for each device. */
static int stage_rows(const struct status *status, const bool *hidden)
{
    int rows = 0;
    for (size_t stage = 0; stage < status->stage_count; stage++)
        rows += stage_is_listed(status, stage, hidden);
    for (size_t i = 0; i < status->device_count; i++)
        rows += !hidden[i];
    return rows;
}

/* Where devices do not all fit, the stages keep their rows, and lost devices come first. */
static void draw_stages(const struct status *status, int row)
{
    if (!go(row++, 0))
        return;
    add(A_BOLD, "%-11s %9s  %-8s %6s", "Stage", "us", "Engine", "Rows");
    bool hidden[STATUS_DEVICES_MAX] = {0};
    int left_out = 0;
    for (size_t i = status->device_count; i-- > 0 && stage_rows(status, hidden) > LINES - 1 - row;)
        left_out += hidden[i] = !status->devices[i].lost;
    if (left_out)
        add(A_NORMAL, " (+%d more)", left_out);
    for (size_t stage = 0; stage < status->stage_count; stage++) {
        const struct stage_status *about = &status->stages[stage];
        const char *mirror = stage_status_mirror(about);
        if (stage_is_listed(status, stage, hidden) && go(row++, 0))
            add(A_NORMAL, "%-11.11s %9.1f", mirror ? mirror : about->name, about->time_us);
        for (size_t i = 0; i < status->device_count; i++)
            if (status->devices[i].stage == stage && !hidden[i] && go(row++, 0))
                draw_device(&status->devices[i]);
    }
}

static void draw_modes(const struct status *status, int row)
{
    if (!status->worst_count || COLS < MODES_COLUMN + 20 || !go(row++, MODES_COLUMN))
        return;
    add(A_BOLD, "%5s %10s", "Mode", "Residual");
    add(A_NORMAL, " all %.3g", status->residual_rms);
    for (size_t i = 0; i < status->worst_count && go(row++, MODES_COLUMN); i++) {
        add(A_NORMAL, "%5" PRIu64 " %10.3g ", status->worst[i].mode, status->worst[i].rms);
        int room = COLS - getcurx(stdscr) - 1;
        double share = status->worst[i].rms / status->worst[0].rms;
        for (int column = 0; column < room && column + 0.5 < share * fmin(room, 40); column++)
            add(COLOR_PAIR(PLOT), "%s", block(7));
    }
}

static void draw_footer(const struct view *view)
{
    move(LINES - 1, 0);
    if (view->readable && *view->status.card_warning) {
        add(A_BOLD | COLOR_PAIR(BAD), "%-*s", MARGIN, "Warning");
        add(A_NORMAL, "%s", view->status.card_warning);
    } else if (view->readable && *view->status.last_error) {
        add(A_BOLD | COLOR_PAIR(BAD), "%-*s", MARGIN, "Last error");
        add(A_NORMAL, "%s", view->status.last_error);
    } else {
        add(A_DIM, "q quit   r restart the histogram");
    }
}

static void draw_status(const struct view *view)
{
    enum { LEAST_HEIGHT = 3, LEAST_STAGE_ROWS = 6 };
    int stages = stage_rows(&view->status, (bool[STATUS_DEVICES_MAX]){0});
    int room = LINES - 1 - (LATENCY_ROW + 1), units = unit_rows(&view->status);
    int most_units = room - (LINES < 20 ? 0 : LEAST_HEIGHT + 2) - LEAST_STAGE_ROWS - 1;
    if (units > most_units)
        units = most_units > 0 ? most_units : 1;
    int tables = 1 + (int)max_size((size_t)stages, STATUS_WORST_MODES) + (units ? units + 1 : 0);
    int height = room - 2 - tables;
    height = LINES < 20 ? 0 : height < LEAST_HEIGHT ? LEAST_HEIGHT : height > 12 ? 12 : height;
    draw_heading(view);
    draw_counters(&view->status);
    draw_latency(view, height);
    if (view->restarted && height && go(LATENCY_ROW + height + 1, 1))
        add(A_DIM, "restarted");
    int row = LATENCY_ROW + 1 + (height ? height + 2 : 0);
    draw_units(&view->status, row, units);
    row += units ? units + 1 : 0;
    draw_stages(&view->status, row);
    draw_modes(&view->status, row);
}

void view_draw(const struct view *view)
{
    erase();
    if (COLS < LEAST_COLUMNS || LINES < LEAST_LINES) {
        add(A_NORMAL, "%s: window too small",
            view->readable ? status_state_name(view->status.state) : "stopped");
        refresh();
        return;
    }
    if (view->readable) {
        draw_status(view);
    } else {
        add(A_BOLD, "Waiting for %s", view->name);
        go(1, 0);
        add(A_NORMAL, "%s", view->problem.text);
    }
    draw_footer(view);
    refresh();
}
