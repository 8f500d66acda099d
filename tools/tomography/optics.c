#include "tools/tomography/optics.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tools/inverse/dense.h"

/* A coarse sensor's subapertures are cut so that the pupil is about this many strips high. */
enum { STRIPS_ACROSS = 10 };
/* A subaperture with less of its area in the pupil is taken to give only noise. */
static const double LEAST_LIT = 0.02;
/* The variance of a blind sensor's mean slope, in arcseconds²: 10⁵ times the sky's. */
static const double UNKNOWN_TILT = 1e4;
/* A Gaussian poke is cut off where it has fallen to this. */
static const double LEAST_POKE = 1e-5;

static double airmass(const struct geometry *geometry)
{
    return 1 / cos(geometry->telescope.zenith_angle * M_PI / 180);
}

void layer_strengths(const struct geometry *geometry, double strengths[LAYERS_MAX])
{
    const struct per_mode *shares = &geometry->atmosphere.strengths;
    double total = 0;
    for (size_t i = 0; i < shares->list_count; i++)
        total += shares->list[i];
    for (size_t i = 0; i < shares->list_count; i++)
        strengths[i] =
            shares->list[i] / total * airmass(geometry) * pow(geometry->atmosphere.r0, -5.0 / 3);
}

void set_layer_strengths(struct geometry *geometry, const double strengths[LAYERS_MAX])
{
    struct per_mode *shares = &geometry->atmosphere.strengths;
    double total = 0;
    for (size_t i = 0; i < shares->list_count; i++)
        total += strengths[i];
    for (size_t i = 0; i < shares->list_count; i++)
        shares->list[i] = strengths[i] / total;
    geometry->atmosphere.r0 = pow(total / airmass(geometry), -3.0 / 5);
}

/* Beams. */

static struct xy in_radians(const struct per_mode *direction)
{
    struct xy arcseconds = xy_of(direction);
    return (struct xy){arcseconds.x * RADIANS_PER_ARCSECOND, arcseconds.y * RADIANS_PER_ARCSECOND};
}

/* A sunflower's spiral, which is even on any annulus and in step with no grid of actuators. */
int beam_to_target(struct beam *beam, const struct geometry *geometry, size_t target, size_t count,
                   struct error *err)
{
    *beam = (struct beam){in_radians(&geometry->targets[target].direction), INFINITY, count,
                          calloc(count, sizeof(struct xy))};
    if (!beam->points)
        return fail_memory(err);
    double outer = geometry->telescope.diameter / 2, inner = geometry->telescope.obstruction / 2;
    for (size_t i = 0; i < count; i++) {
        double share = ((double)i + 0.5) / (double)count, angle = (double)i * M_PI * (3 - sqrt(5));
        double radius = sqrt(inner * inner + share * (outer * outer - inner * inner));
        beam->points[i] = (struct xy){radius * cos(angle), radius * sin(angle)};
    }
    return 0;
}

static struct xy beam_at(const struct beam *beam, size_t point, double distance)
{
    double cone = 1 - distance / beam->range;
    return (struct xy){cone * beam->points[point].x + distance * beam->direction.x,
                       cone * beam->points[point].y + distance * beam->direction.y};
}

int beam_crossings(const struct beam *beam, const struct geometry *geometry,
                   struct crossings *crossings, struct error *err)
{
    const struct per_mode *heights = &geometry->atmosphere.heights;
    size_t count = beam->count;
    *crossings = (struct crossings){count, calloc(2 * heights->list_count * count, sizeof(double))};
    if (!crossings->xy)
        return fail_memory(err);
    for (size_t layer = 0; layer < heights->list_count; layer++) {
        /* A layer above a laser's star is seen at one point, and so gives no slope. */
        double distance = fmin(heights->list[layer] * airmass(geometry), beam->range);
        for (size_t i = 0; i < count; i++) {
            struct xy at = beam_at(beam, i, distance);
            crossings->xy[2 * layer * count + i] = at.x;
            crossings->xy[(2 * layer + 1) * count + i] = at.y;
        }
    }
    return 0;
}

/* Directions in the axes of a grid, and back. */

static struct xy turned(struct xy v, double degrees)
{
    double c = cos(degrees * M_PI / 180), s = sin(degrees * M_PI / 180);
    return (struct xy){c * v.x - s * v.y, s * v.x + c * v.y};
}

static struct xy to_grid(const struct grid_placement *grid, struct xy v)
{
    v = turned(v, -grid->rotation);
    return (struct xy){grid->flip ? -v.x : v.x, v.y};
}

static struct xy from_grid(const struct grid_placement *grid, struct xy v)
{
    return turned((struct xy){grid->flip ? -v.x : v.x, v.y}, grid->rotation);
}

/* Stencils. */

static int stencil_init(struct stencil *stencil, size_t count, size_t most_terms, struct error *err)
{
    *stencil = (struct stencil){count, calloc(count + 1, sizeof(uint32_t)),
                                calloc(count * most_terms, sizeof(uint32_t)),
                                calloc(count * most_terms, sizeof(double))};
    return stencil->starts && stencil->places && stencil->weights ? 0 : fail_memory(err);
}

/* Outputs are filled in order, and each is begun by copying its start to the next. */
static void stencil_add(struct stencil *stencil, size_t output, size_t place, double weight)
{
    uint32_t term = stencil->starts[output + 1]++;
    stencil->places[term] = (uint32_t)place;
    stencil->weights[term] = weight;
}

void stencil_release(struct stencil *stencil)
{
    free(stencil->starts);
    free(stencil->places);
    free(stencil->weights);
    *stencil = (struct stencil){0};
}

/*
 * Sensors. A slope is the mean gradient over the lit part of a subaperture. Along each chord in the
 * slope's direction that is the difference between the chord's ends, and Simpson's rule adds the
 * chords up. Neighbours share the ends that lie on their common edge.
 */

struct sensor_layout {
    struct sensor_model *model;
    double outer, inner; /* the pupil's radii */
    double corner[2];    /* of the grid from the pupil's centre, in the grid's axes */
    size_t nodes;        /* steps from one edge of a subaperture to the other; even */
    size_t side;         /* nodes on a side of the whole grid */
    uint32_t *points;    /* for each node: one more than its place in the beam, or 0 */
};

static double node_at(const struct sensor_layout *layout, size_t axis, size_t node)
{
    double pitch = layout->model->sensor->placement.pitch;
    return layout->corner[axis] + pitch * (double)node / (double)layout->nodes;
}

/* The point at `along` on the chord through `node`, which it shares if it is that node itself. */
static size_t point_at(struct sensor_layout *layout, size_t axis, const size_t node[2],
                       double along)
{
    struct beam *beam = &layout->model->beam;
    double at[2] = {node_at(layout, 0, node[0]), node_at(layout, 1, node[1])};
    uint32_t unshared = 0;
    uint32_t *known =
        along == at[axis] ? &layout->points[node[1] * layout->side + node[0]] : &unshared;
    at[axis] = along;
    if (!*known) {
        beam->points[beam->count++] =
            from_grid(&layout->model->sensor->placement, (struct xy){at[0], at[1]});
        *known = (uint32_t)beam->count;
    }
    return *known - 1;
}

/* Adds the lit parts of the chord that begins at `node`, and returns their length. */
static double add_chord(struct sensor_layout *layout, size_t slope, size_t axis,
                        const size_t node[2], double weight)
{
    size_t last[2] = {node[0], node[1]};
    last[axis] += layout->nodes;
    double from = node_at(layout, axis, node[axis]), to = node_at(layout, axis, last[axis]);
    double across = node_at(layout, !axis, node[!axis]), length = 0;
    double outer = sqrt(fmax(0, layout->outer * layout->outer - across * across));
    double inner = sqrt(fmax(0, layout->inner * layout->inner - across * across));
    const double lit[2][2] = {{-outer, inner > 0 ? -inner : outer},
                              {inner > 0 ? inner : outer, outer}};
    for (size_t i = 0; i < 2; i++) {
        double start = fmax(from, lit[i][0]), end = fmin(to, lit[i][1]);
        if (end <= start)
            continue;
        stencil_add(&layout->model->slopes, slope, point_at(layout, axis, node, start), -weight);
        stencil_add(&layout->model->slopes, slope, point_at(layout, axis, last, end), weight);
        length += end - start;
    }
    return length;
}

/* Returns the share of the subaperture that is lit. */
static double add_slope(struct sensor_layout *layout, size_t slope, size_t axis, size_t cell)
{
    const struct geometry_sensor *sensor = layout->model->sensor;
    struct stencil *slopes = &layout->model->slopes;
    size_t grid = (size_t)sensor->grid, nodes = layout->nodes;
    size_t node[2] = {cell % grid * nodes, cell / grid * nodes};
    double length = 0;
    slopes->starts[slope + 1] = slopes->starts[slope];
    for (size_t i = 0; i <= nodes; i++, node[!axis]++) {
        double weight = (i == 0 || i == nodes ? 1 : i % 2 ? 4 : 2) / (3.0 * (double)nodes);
        length += weight * add_chord(layout, slope, axis, node, weight);
    }
    double lit = length / sensor->placement.pitch;
    if (lit < LEAST_LIT)
        slopes->starts[slope + 1] = slopes->starts[slope];
    for (size_t t = slopes->starts[slope]; t < slopes->starts[slope + 1]; t++)
        slopes->weights[t] *= 1e-6 / (length * sensor->pixel * RADIANS_PER_ARCSECOND);
    return lit;
}

/* The variance along a spot grows with the square of its length, and all of it as light is lost. */
static struct slope_noise noise_of(const struct sensor_layout *layout, size_t cell, double lit,
                                   double airmass)
{
    const struct geometry_sensor *sensor = layout->model->sensor;
    size_t grid = (size_t)sensor->grid, nodes = layout->nodes;
    struct xy launch = to_grid(&sensor->placement, xy_of(&sensor->launch));
    double stretch = sensor->thickness / (sensor->height * sensor->height * airmass *
                                          RADIANS_PER_ARCSECOND * sensor->spot);
    double x = stretch * (node_at(layout, 0, cell % grid * nodes + nodes / 2) - launch.x);
    double y = stretch * (node_at(layout, 1, cell / grid * nodes + nodes / 2) - launch.y);
    /* A single subaperture's `noise` is that of the whole pupil. */
    double variance = sensor->noise * sensor->noise / (grid == 1 ? 1 : fmax(lit, LEAST_LIT));
    return (struct slope_noise){variance * (1 + x * x), variance * x * y, variance * (1 + y * y)};
}

static int lay_out_slopes(struct sensor_model *model, const struct geometry *geometry,
                          const size_t *cells, struct error *err)
{
    const struct geometry_sensor *sensor = model->sensor;
    size_t grid = (size_t)sensor->grid, nodes = 2 * divide_up(STRIPS_ACROSS, grid);
    size_t count = model->subapertures, most_terms = 4 * (nodes + 1), lit_count = 0;
    struct xy centre = to_grid(&sensor->placement, xy_of(&sensor->placement.shift));
    double half = sensor->placement.pitch * (double)grid / 2;
    struct sensor_layout layout = {model,
                                   geometry->telescope.diameter / 2,
                                   geometry->telescope.obstruction / 2,
                                   {centre.x - half, centre.y - half},
                                   nodes,
                                   .side = grid * nodes + 1};
    layout.points = calloc(layout.side * layout.side, sizeof(uint32_t));
    model->beam.points = calloc(2 * count * most_terms, sizeof(struct xy));
    model->noise = calloc(count, sizeof *model->noise);
    int result = layout.points && model->beam.points && model->noise
                     ? stencil_init(&model->slopes, 2 * count, most_terms, err)
                     : fail_memory(err);
    for (size_t slope = 0; result == 0 && slope < 2 * count; slope++) {
        bool pairs = sensor->order == SLOPES_XYXY;
        size_t i = pairs ? slope / 2 : slope % count, axis = pairs ? slope % 2 : slope / count;
        double lit = add_slope(&layout, slope, axis, cells[i]);
        model->noise[i] = noise_of(&layout, cells[i], lit, airmass(geometry));
        lit_count += lit >= LEAST_LIT;
    }
    free(layout.points);
    if (result == 0 && lit_count < count)
        return fail_input(err, "most of its subapertures lie outside the pupil; check pitch, "
                               "shift and valid");
    return result;
}

/* Fills `cells` with the places in the grid of the subapertures that are modelled. */
static int choose_subapertures(struct sensor_model *model, double share, size_t *cells,
                               struct error *err)
{
    const struct geometry_sensor *sensor = model->sensor;
    size_t count = (size_t)(sensor->grid * sensor->grid);
    struct array mask = {0};
    if (sensor->valid && dense_load_mask_as(&mask, sensor->valid, ELEMENT_F32, err) < 0)
        return -1;
    int result = 0;
    if (sensor->valid && mask.count != count)
        result = fail_input(err, "valid has shape %s, but the grid is %ld × %ld",
                            shape_text(mask.shape).text, sensor->grid, sensor->grid);
    struct random random = {1 + (uint64_t)sensor->group.line};
    for (size_t cell = 0; result == 0 && cell < count; cell++) {
        if (sensor->valid && mask.f32[cell] == 0)
            continue;
        if (model->subapertures < 4 || random_uniform(&random) < share) {
            cells[model->subapertures] = cell;
            model->numbers[model->subapertures++] = model->valid;
        }
        model->valid++;
    }
    array_free(&mask);
    return result == 0 && model->valid == 0 ? fail_input(err, "no subaperture is valid") : result;
}

int sensor_model_init(struct sensor_model *model, const struct geometry *geometry, size_t index,
                      double share, struct error *err)
{
    const struct geometry_sensor *sensor = &geometry->sensors[index];
    size_t count = (size_t)(sensor->grid * sensor->grid);
    *model = (struct sensor_model){
        sensor,
        {.direction = in_radians(&sensor->direction), .range = sensor->height * airmass(geometry)},
        .numbers = calloc(count, sizeof(size_t))};
    size_t *cells = calloc(count, sizeof *cells);
    int result =
        cells && model->numbers ? choose_subapertures(model, share, cells, err) : fail_memory(err);
    if (result == 0)
        result = lay_out_slopes(model, geometry, cells, err);
    free(cells);
    return result < 0 ? geometry_blame(geometry, &sensor->group, err) : 0;
}

void sensor_model_release(struct sensor_model *model)
{
    stencil_release(&model->slopes);
    free(model->beam.points);
    free(model->numbers);
    free(model->noise);
}

void sensor_model_scale(struct sensor_model *model, double gain)
{
    for (size_t t = 0; t < model->slopes.starts[model->slopes.count]; t++)
        model->slopes.weights[t] *= gain;
}

void sensor_model_noise(const struct sensor_model *model, struct block block, double scale,
                        bool blind)
{
    const struct geometry_sensor *sensor = model->sensor;
    size_t count = model->subapertures, stride = sensor->order == SLOPES_XYXY ? 2 : 1;
    double tilt = UNKNOWN_TILT / (sensor->pixel * sensor->pixel);
    for (size_t i = 0; i < count; i++) {
        for (size_t axis = 0; axis < 2; axis++) {
            size_t own = slope_place(sensor, count, i, axis);
            double *column = dense_column(block, own);
            memset(column, 0, block.rows * sizeof *column);
            for (size_t k = 0; blind && k < count; k++)
                column[slope_place(sensor, count, 0, axis) + k * stride] = tilt;
            column[own] += scale * (axis ? model->noise[i].yy : model->noise[i].xx);
            column[slope_place(sensor, count, i, !axis)] += scale * model->noise[i].xy;
        }
    }
}

/* Mirrors. */

static int take_modes(struct mirror_model *model, struct error *err)
{
    const struct geometry_mirror *mirror = model->mirror;
    model->width = mirror->tilt ? 2 : (size_t)mirror->grid;
    model->height = mirror->tilt ? 1 : (size_t)mirror->grid;
    model->mode_count = model->width * model->height;
    if (!mirror->modes)
        return 0;
    if (dense_load_finite(&model->modes, mirror->modes, ELEMENT_F64, err) < 0)
        return -1;
    struct shape shape = model->modes.shape;
    if (!model->width && shape.axes == 3 && shape.size[1] > 1) {
        model->width = shape.size[0];
        model->height = shape.size[1];
    }
    model->mode_count = dense_columns(&model->modes);
    if (model->width * model->height == dense_rows(&model->modes))
        return 0;
    return fail_input(err, "modes has shape %s, which is not %s for each mode",
                      shape_text(shape).text,
                      mirror->tilt   ? "two tilts"
                      : mirror->grid ? "an image of the grid"
                                     : "an image of the actuators; give `grid`, or an image");
}

int mirror_model_init(struct mirror_model *model, const struct geometry *geometry, size_t index,
                      struct error *err)
{
    const struct geometry_mirror *mirror = &geometry->mirrors[index];
    *model = (struct mirror_model){mirror, .scale = 1};
    int result = take_modes(model, err);
    if (result == 0 && mirror->influence)
        result = dense_load_finite(&model->influence, mirror->influence, ELEMENT_F64, err);
    if (result == 0 && mirror->influence &&
        (model->influence.shape.axes != 2 || !shape_is_image(model->influence.shape)))
        result = fail_input(err, "influence has shape %s, and is not one image",
                            shape_text(model->influence.shape).text);
    return result < 0 ? geometry_blame(geometry, &mirror->group, err) : 0;
}

void mirror_model_release(struct mirror_model *model)
{
    array_free(&model->modes);
    array_free(&model->influence);
}

/* How far a poke reaches, in pitches. */
static double reach_of(const struct mirror_model *model)
{
    const size_t *size = model->influence.shape.size;
    return model->influence.data
               ? (double)(max_size(size[0], size[1]) - 1) / 2 * model->mirror->influence_pixel
               : sqrt(log(LEAST_POKE) / log(model->mirror->coupling));
}

/* At (x, y) pitches from the actuator. An image is interpolated linearly. */
static double poke_at(const struct mirror_model *model, double x, double y)
{
    if (!model->influence.data) {
        double poke = pow(model->mirror->coupling, x * x + y * y);
        return poke < LEAST_POKE ? 0 : poke;
    }
    size_t width = model->influence.shape.size[0], height = model->influence.shape.size[1];
    x = x / model->mirror->influence_pixel + (double)(width - 1) / 2;
    y = y / model->mirror->influence_pixel + (double)(height - 1) / 2;
    if (!(x >= 0 && y >= 0 && x < (double)(width - 1) && y < (double)(height - 1)))
        return 0;
    const double *pixel = model->influence.f64 + (size_t)y * width + (size_t)x;
    x -= floor(x);
    y -= floor(y);
    return (1 - y) * ((1 - x) * pixel[0] + x * pixel[1]) +
           y * ((1 - x) * pixel[width] + x * pixel[width + 1]);
}

/* (x, y) is in pitches from the first actuator. */
static void add_pokes(const struct mirror_model *model, struct stencil *surface, size_t point,
                      double x, double y)
{
    double reach = reach_of(model);
    long last_row = lround(fmin(floor(y + reach), (double)model->height - 1));
    long last_column = lround(fmin(floor(x + reach), (double)model->width - 1));
    for (long row = lround(fmax(ceil(y - reach), 0)); row <= last_row; row++) {
        for (long column = lround(fmax(ceil(x - reach), 0)); column <= last_column; column++) {
            double poke = poke_at(model, x - (double)column, y - (double)row);
            if (poke != 0)
                stencil_add(surface, point, (size_t)row * model->width + (size_t)column,
                            model->scale * poke);
        }
    }
}

int mirror_model_surface(const struct mirror_model *model, const struct beam *beam,
                         struct stencil *surface, struct error *err)
{
    const struct grid_placement *grid = &model->mirror->placement;
    size_t span = 2 * (size_t)ceil(reach_of(model)) + 1;
    if (stencil_init(surface, beam->count,
                     min_size(span, model->width) * min_size(span, model->height), err) < 0)
        return -1;
    struct xy centre = xy_of(&grid->shift);
    for (size_t i = 0; i < beam->count; i++) {
        struct xy at = beam_at(beam, i, model->mirror->height);
        at = to_grid(grid, (struct xy){at.x - centre.x, at.y - centre.y});
        surface->starts[i + 1] = surface->starts[i];
        if (model->mirror->tilt) {
            stencil_add(surface, i, 0, model->scale * at.x);
            stencil_add(surface, i, 1, model->scale * at.y);
        } else {
            add_pokes(model, surface, i, at.x / grid->pitch + (double)(model->width - 1) / 2,
                      at.y / grid->pitch + (double)(model->height - 1) / 2);
        }
    }
    return 0;
}

void mirror_model_commands(const struct mirror_model *model, size_t every, struct block block)
{
    enum { TILE = 32 };
    for (size_t first = 0; first < block.rows; first += TILE)
        for (size_t actuator = 0; actuator < block.columns; actuator++)
            for (size_t i = first; i < min_size(first + TILE, block.rows); i++)
                dense_column(block, actuator)[i] =
                    model->modes.data ? model->modes.f64[i * every * block.columns + actuator]
                                      : i * every == actuator;
}

/* All together. */

int optics_init(struct optics *optics, const struct geometry *geometry, struct error *err)
{
    *optics = (struct optics){.geometry = geometry};
    for (size_t i = 0; i < geometry->sensor_count; i++) {
        if (sensor_model_init(&optics->sensors[i], geometry, i, 1, err) < 0)
            return -1;
        optics->first_slope[i + 1] = optics->slopes += optics->sensors[i].slopes.count;
    }
    for (size_t i = 0; i < geometry->mirror_count; i++) {
        if (mirror_model_init(&optics->mirrors[i], geometry, i, err) < 0)
            return -1;
        optics->first_mode[i + 1] = optics->modes += optics->mirrors[i].mode_count;
    }
    return 0;
}

void optics_release(struct optics *optics)
{
    for (size_t i = 0; i < SENSORS_MAX; i++)
        sensor_model_release(&optics->sensors[i]);
    for (size_t i = 0; i < MIRRORS_MAX; i++)
        mirror_model_release(&optics->mirrors[i]);
}
