#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "cli/command.h"
#include "lib/settings/scalar.h"
#include "lib/steer/client.h"
#include "lib/util/json.h"
#include "lib/util/log.h"
#include "tools/inverse/dense.h"
#include "tools/inverse/residents.h"
#include "tools/tomography/estimator.h"
#include "tools/tomography/profile.h"

struct options {
    const char *profile, *loop, *device;
    bool keys, json;
};

#define AT_FLAG(field) offsetof(struct options, field)

static const struct flag flags[] = {
    {"profile", FLAG_TEXT, AT_FLAG(profile), "RECORDING",
     .help = "first fit the layers' strengths to the slopes and commands recorded there"},
    {"loop", FLAG_TEXT, AT_FLAG(loop), "NAME",
     .help = "hand both arrays to that running loop, between two frames"},
    {"device", FLAG_TEXT, AT_FLAG(device), "D", .help = "cpu or cuda:N [cpu]"},
    {"keys", FLAG_SWITCH, AT_FLAG(keys), .help = "only list the keys of a geometry file"},
    {"json", FLAG_SWITCH, AT_FLAG(json), .help = "report as JSON"},
    {0},
};

struct run {
    const struct options *options;
    const char *response_location, *folder;
    struct device_id device;
    struct geometry *geometry;
    struct optics optics;
    struct array response;
    struct registration registration;
    struct profile profile;
    struct estimate estimate;
    char *control_path, *modal_path;
    double seconds; /* without files and the profile */
};

static int load_response(struct run *run, struct error *err)
{
    const struct optics *optics = &run->optics;
    if (dense_load_finite(&run->response, run->response_location, ELEMENT_NONE, err) < 0)
        return -1;
    size_t slopes = dense_rows(&run->response), modes = dense_columns(&run->response);
    if (slopes == optics->slopes && modes == optics->modes)
        return 0;
    return fail_input(err,
                      "%s has %zu slopes for each of %zu modes, but the sensors and mirrors of %s "
                      "have %zu and %zu; check each grid, valid and modes",
                      run->response_location, slopes, modes, run->geometry->path, optics->slopes,
                      optics->modes);
}

static int make_paths(struct run *run, struct error *err)
{
    if (mkdir(run->folder, 0777) < 0 && errno != EEXIST)
        return fail_errno(err, ERROR_INPUT, "cannot make the folder %s", run->folder);
    char *folder = path_resolve(run->folder, NULL, err);
    run->control_path = folder ? path_resolve("control.fits", folder, err) : NULL;
    run->modal_path = run->control_path ? path_resolve("modal_response.fits", folder, err) : NULL;
    free(folder);
    return run->modal_path ? 0 : -1;
}

static int compute(struct run *run, struct error *err)
{
    struct error warning;
    if (residents_check(run->device, &warning) < 0)
        log_warning("%s", warning.text);
    int64_t start_ns = clock_now_ns();
    if (register_optics(&run->optics, &run->response, &run->registration, err) < 0 ||
        make_paths(run, err) < 0)
        return -1;
    if (run->options->profile) {
        start_ns -= clock_now_ns();
        if (profile_fit(&run->optics, &run->registration, &run->response, run->options->profile,
                        &run->profile, err) < 0)
            return -1;
        set_layer_strengths(run->geometry, run->profile.strengths);
        start_ns += clock_now_ns();
    }
    if (estimator_run(&run->optics, &run->response, run->device, &run->estimate, err) < 0)
        return -1;
    run->seconds = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    return 0;
}

static int save(const struct run *run, struct error *err)
{
    if (dense_save(&run->estimate.control, run->control_path, ELEMENT_F32, NULL, 0, err) < 0)
        return -1;
    return dense_save(&run->estimate.modal_response, run->modal_path, ELEMENT_F32, NULL, 0, err);
}

static int hand_over(const struct run *run, struct error *err)
{
    enum { PATIENCE_S = 120 };
    const struct steer_setting both[] = {{"reconstruct.matrix", run->control_path},
                                         {"control.modal_response", run->modal_path}};
    if (!run->options->loop || steer_set(NULL, run->options->loop, both, 2, PATIENCE_S, err) == 0)
        return 0;
    return fail_prefix(err, "the arrays are in %s, but the loop did not take them", run->folder);
}

static json_t *report_json(const struct run *run)
{
    const struct geometry *geometry = run->geometry;
    const struct geometry_atmosphere *air = &geometry->atmosphere;
    json_t *sensors = json_array(), *mirrors = json_array(), *targets = json_array();
    json_t *layers = json_array();
    for (size_t i = 0; i < geometry->sensor_count; i++)
        json_array_append_new(
            sensors, json_pack("{so,sf,so,so}", "name", json_text(geometry->sensors[i].group.name),
                               "gain", run->registration.gains[i], "agreement",
                               json_finite(run->registration.agreement[i]), "fitted_noise",
                               json_finite(run->options->profile ? run->profile.noise[i] : NAN)));
    for (size_t i = 0; i < geometry->mirror_count; i++)
        json_array_append_new(mirrors, json_pack("{so,sf}", "name",
                                                 json_text(geometry->mirrors[i].group.name),
                                                 "scale", run->optics.mirrors[i].scale));
    for (size_t i = 0; i < geometry->target_count; i++) {
        const struct target_error *error = &run->estimate.errors[i];
        json_array_append_new(
            targets, json_pack("{so,sf,sf,sf}", "name", json_text(geometry->targets[i].group.name),
                               "uncorrected_nm", error->uncorrected, "error_nm", error->residual,
                               "without_tilt_nm", error->without_tilt));
    }
    for (size_t i = 0; run->options->profile && i < air->heights.list_count; i++)
        json_array_append_new(layers, json_pack("{sf,sf}", "height", air->heights.list[i],
                                                "strength", air->strengths.list[i]));
    return json_pack("{sI,sI,sf,sI,so,so,so,sf,so,sI}", "slopes", (json_int_t)run->optics.slopes,
                     "modes", (json_int_t)run->optics.modes, "seconds", run->seconds, "bytes",
                     (json_int_t)run->estimate.bytes, "sensors", sensors, "mirrors", mirrors,
                     "targets", targets, "r0", air->r0, "fitted_layers", layers, "fitted_frames",
                     (json_int_t)run->profile.frames);
}

static void print_report(const struct run *run)
{
    const struct geometry *geometry = run->geometry;
    const struct geometry_atmosphere *air = &geometry->atmosphere;
    printf("%zu slopes to %zu modes, in %.2f s\n", run->optics.slopes, run->optics.modes,
           run->seconds);
    for (size_t i = 0; i < geometry->sensor_count; i++) {
        printf("%-24s gain %.3f, agreement with the response %.3f", geometry->sensors[i].group.path,
               run->registration.gains[i], run->registration.agreement[i]);
        if (run->options->profile && isfinite(run->profile.noise[i]))
            printf(", noise seen %.3g", run->profile.noise[i]);
        putchar('\n');
    }
    for (size_t i = 0; i < geometry->mirror_count; i++)
        printf("%-24s %.4g µm of wavefront%s for a command of 1\n", geometry->mirrors[i].group.path,
               run->optics.mirrors[i].scale, geometry->mirrors[i].tilt ? " per metre" : "");
    if (run->options->profile)
        printf("%zu frames give r0 = %.3f m, with these layers:\n", run->profile.frames, air->r0);
    for (size_t i = 0; run->options->profile && i < air->heights.list_count; i++)
        printf("  %6.0f m  %.3f\n", air->heights.list[i], air->strengths.list[i]);
    for (size_t i = 0; i < geometry->target_count; i++) {
        const struct target_error *error = &run->estimate.errors[i];
        printf("%-24s expect %.0f nm of %.0f, or %.0f without tilt\n",
               geometry->targets[i].group.path, error->residual, error->uncorrected,
               error->without_tilt);
    }
}

static int run_steps(struct run *run, const char *path, struct error *err)
{
    if (device_parse(run->options->device, &run->device, err) < 0 ||
        !(run->geometry = geometry_load(path, err)) ||
        optics_init(&run->optics, run->geometry, err) < 0 ||
        estimator_check_room(&run->optics, run->device, err) < 0 || load_response(run, err) < 0 ||
        compute(run, err) < 0 || save(run, err) < 0 || hand_over(run, err) < 0)
        return -1;
    if (run->options->json)
        return json_print(report_json(run), err);
    print_report(run);
    return 0;
}

static int run_command(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    if (options->keys) {
        geometry_print_keys(stdout);
        return 0;
    }
    if (call->count != 3)
        return fail_input(err, "give GEOMETRY, RESPONSE and FOLDER; see --help");
    struct run run = {options, call->operands[1], .folder = call->operands[2]};
    int result = run_steps(&run, call->operands[0], err);
    array_free(&run.estimate.control);
    array_free(&run.estimate.modal_response);
    array_free(&run.response);
    optics_release(&run.optics);
    geometry_free(run.geometry);
    free(run.control_path);
    free(run.modal_path);
    return result;
}

const struct command cmd_tomography = {
    .name = "tomography",
    .summary = "Make a minimum-variance control matrix from the geometry",
    .operands = "GEOMETRY RESPONSE FOLDER",
    .details =
        "GEOMETRY describes the telescope, the layers, the sensors, the mirrors and the targets.\n"
        "RESPONSE is the measured one, which gives the mirrors their sign and scale. FOLDER gets\n"
        "control.fits, for reconstruct.matrix, and modal_response.fits, for\n"
        "control.modal_response. The report has the error to expect at each target.",
    .example = "aortc tomography geometry.cfg response.fits tonight --loop ao",
    .max_operands = 3,
    .flags = flags,
    .defaults = &(const struct options){.device = "cpu"},
    .options_size = sizeof(struct options),
    .run = run_command,
};
