#include "aravis/features.h"

#include <math.h>
#include <stdbool.h>

/* A camera rounds a rate to its clock, but Aravis also clamps the rate without a word. */
#define RATE_TOLERANCE 0.02

static bool is_out_of_reach(const GError *error)
{
    static const int codes[] = {
        ARV_DEVICE_ERROR_NOT_CONNECTED,  ARV_DEVICE_ERROR_TRANSFER_ERROR,
        ARV_DEVICE_ERROR_TIMEOUT,        ARV_DEVICE_ERROR_NOT_FOUND,
        ARV_DEVICE_ERROR_NOT_CONTROLLER, ARV_DEVICE_ERROR_PROTOCOL_ERROR_BUSY,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (g_error_matches(error, ARV_DEVICE_ERROR, codes[i]))
            return true;
    return false;
}

int features_check(GError **error, const char *what, struct error *err)
{
    if (!*error)
        return 0;
    error_format(err, is_out_of_reach(*error) ? ERROR_RUNTIME : ERROR_INPUT, "%s: %s", what,
                 (*error)->message);
    g_clear_error(error);
    return -1;
}

/* Aravis takes any other text for 0 or false. Returns what the feature wants, or NULL if it fits.
 */
static const char *misfit(ArvGcNode *node, const char *value)
{
    char *end;
    if (ARV_IS_GC_ENUMERATION(node) || ARV_IS_GC_STRING(node))
        return NULL;
    if (ARV_IS_GC_BOOLEAN(node))
        return g_str_equal(value, "true") || g_str_equal(value, "false") ? NULL : "true or false";
    if (ARV_IS_GC_INTEGER(node)) {
        g_ascii_strtoll(value, &end, 0);
        return end > value && !*end ? NULL : "a whole number";
    }
    return isfinite(g_ascii_strtod(value, &end)) && end > value && !*end ? NULL : "a number";
}

static int set_feature(ArvCamera *camera, const char *text, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(text, "=", 2);
    g_autofree char *what = g_strconcat("--feature ", text, NULL);
    ArvDevice *device = arv_camera_get_device(camera);
    ArvGcNode *node = parts[0] ? arv_device_get_feature(device, parts[0]) : NULL;
    if (!ARV_IS_GC_FEATURE_NODE(node))
        return fail_input(err, "%s: the camera has no such feature", what);
    const char *value = parts[1];
    if (ARV_IS_GC_COMMAND(node) ? value != NULL : value == NULL)
        return fail_input(err, "%s: %s", what,
                          value ? "a command takes no value" : "give NAME=VALUE");
    const char *wanted = value ? misfit(node, value) : NULL;
    if (wanted)
        return fail_input(err, "%s: the value must be %s", what, wanted);
    GError *error = NULL;
    if (value)
        arv_gc_feature_node_set_value_from_string(ARV_GC_FEATURE_NODE(node), value, &error);
    else
        arv_gc_command_execute(ARV_GC_COMMAND(node), &error);
    return features_check(&error, what, err);
}

static int set_region(ArvCamera *camera, const struct genicam_settings *wanted, struct error *err)
{
    GError *error = NULL;
    int x = 0, y = 0, width = 0, height = 0;
    arv_camera_set_region(camera, wanted->x, wanted->y, wanted->width, wanted->height, &error);
    if (!error)
        arv_camera_get_region(camera, &x, &y, &width, &height, &error);
    if (features_check(&error, "--region", err) < 0)
        return -1;
    if (x != wanted->x || y != wanted->y || width != wanted->width || height != wanted->height)
        return fail_input(err, "--region: the camera makes it %dx%d+%d+%d", width, height, x, y);
    return 0;
}

static int set_exposure(ArvCamera *camera, double seconds, struct error *err)
{
    GError *error = NULL;
    if (arv_camera_is_exposure_auto_available(camera, NULL))
        arv_camera_set_exposure_time_auto(camera, ARV_AUTO_OFF, &error);
    if (!error)
        arv_camera_set_exposure_time(camera, seconds * 1e6, &error);
    return features_check(&error, "--exposure, which the camera takes in microseconds", err);
}

static int set_rate(ArvCamera *camera, double hz, struct error *err)
{
    GError *error = NULL;
    arv_camera_set_frame_rate(camera, hz, &error);
    double got = error ? 0 : arv_camera_get_frame_rate(camera, &error);
    if (features_check(&error, "--rate", err) < 0)
        return -1;
    return fabs(got - hz) <= RATE_TOLERANCE * hz
               ? 0
               : fail_input(err, "--rate: the camera makes it %g Hz", got);
}

int features_apply(ArvCamera *camera, const struct genicam_settings *settings, struct error *err)
{
    arv_camera_set_range_check_policy(camera, ARV_RANGE_CHECK_POLICY_ENABLE);
    arv_camera_set_access_check_policy(camera, ARV_ACCESS_CHECK_POLICY_ENABLE);
    for (size_t i = 0; i < settings->feature_count; i++)
        if (set_feature(camera, settings->features[i], err) < 0)
            return -1;
    /* Each of these limits the next. */
    if ((settings->width > 0 && set_region(camera, settings, err) < 0) ||
        (settings->exposure_s > 0 && set_exposure(camera, settings->exposure_s, err) < 0) ||
        (settings->rate_hz > 0 && set_rate(camera, settings->rate_hz, err) < 0))
        return -1;
    /* The checks are for the user's values. Aravis's own writes go without, as by its default. */
    arv_camera_set_range_check_policy(camera, ARV_RANGE_CHECK_POLICY_DEFAULT);
    arv_camera_set_access_check_policy(camera, ARV_ACCESS_CHECK_POLICY_DEFAULT);
    return 0;
}
