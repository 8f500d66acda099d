/*
 * The streams that a loop writes, each locked against a second daemon. They are followed by name as
 * other programs remove and re-create them.
 */
#ifndef DAEMON_OUTPUTS_H
#define DAEMON_OUTPUTS_H

#include "daemon/monitor.h"

struct output_plan {
    char key[SETTINGS_KEY_SIZE];    /* the setting that names the stream */
    char name[2 * STREAM_NAME_MAX]; /* empty for none; may be too long to be valid */
    struct shape shape;
    bool drives_mirror;
};

/* Outputs are numbered as in lib/loop/publisher.h. */
size_t output_count(const struct generation *generation);
struct output_plan output_plan(const struct generation *generation, size_t index);
/* These say whether outputs_open would refuse what is there. They create and change nothing. */
int output_check(const struct output_plan *plan, const struct settings *settings,
                 struct error *err);
int outputs_check(const struct generation *generation, struct error *err);

struct outputs;

/*
 * Attaches to the streams, or creates them. Those that the loop once made with another shape are
 * replaced, unless they drive a mirror. Without `shapes_known`, no stream is opened. `settings`
 * must outlast the outputs.
 */
struct outputs *outputs_open(const struct generation *generation, const struct settings *settings,
                             bool shapes_known, struct error *err);
/* Call it once the loop has stopped. The files stay. NULL is allowed. */
void outputs_close(struct outputs *outputs);
/* For loop_start. */
const struct output *outputs_streams(const struct outputs *outputs);

/* Fails if an output is `input` under another name, as cacao's links make possible. */
int outputs_check_apart(const struct outputs *outputs, const struct stream *input,
                        struct error *err);
/* Logs a warning if an output has another version than this input. */
void outputs_compare_versions(const struct outputs *outputs, const struct stream *input);
/* Whether an output was created before the camera's stream, and has another version than it. */
bool outputs_guessed_version(const struct outputs *outputs);
/*
 * Removes the streams that this process made on a wrong guess of the camera's shape or version.
 * `fitted` has the right shapes.
 */
void outputs_remove_misfits(const struct outputs *outputs, const struct generation *fitted);

/* Takes the mirrors' driver locks, which a measurement that is moving a mirror holds too. */
int outputs_take_mirrors(struct outputs *outputs, struct error *err);
/*
 * Follows the streams by name. Opens the loop if a mirror's stream has changed, and releases the
 * driver locks once the loop no longer moves the mirrors.
 */
void outputs_follow(struct outputs *outputs, struct loop *loop, struct monitor *monitor);

/*
 * Gives each mirror that has max_difference, but no row_length or map, the row length of its
 * stream. As a setting, that length gets into recordings, whose replay has no stream to look at.
 */
void outputs_fill_row_lengths(struct settings *settings);

#endif
