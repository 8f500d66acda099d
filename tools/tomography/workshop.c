#include "tools/tomography/workshop.h"

#include <math.h>
#include <stdlib.h>

#include "tools/cuda/module.h"

int workshop_open(struct workshop *shop, const struct geometry *geometry, struct device_id device,
                  struct error *err)
{
    *shop = (struct workshop){.geometry = geometry, .host.host = true, .err = err};
    if (linalg_device_open(&shop->linalg, device, false, err) < 0)
        return -1;
    shop->ops = device.kind == DEVICE_CUDA ? cuda_tools_table("aortc_cuda_covariance", err)
                                           : &cpu_covariance;
    if (!shop->ops || !(shop->context = shop->ops->open(err)))
        return -1;
    layer_strengths(geometry, shop->strengths);
    shop->table = covariance_table(geometry->atmosphere.outer_scale);
    return shop->table ? 0 : fail_memory(err);
}

void workshop_close(struct workshop *shop)
{
    if (shop->context)
        shop->ops->close(shop->context);
    linalg_device_release(&shop->linalg, &shop->points);
    linalg_device_release(&shop->linalg, &shop->half);
    linalg_device_release(&shop->linalg, &shop->host);
    linalg_device_close(&shop->linalg);
    free(shop->table);
}

void workshop_note(struct workshop *shop, int result)
{
    shop->failed |= result < 0;
}

/* Makes a call that takes the error last, unless an earlier call has failed. */
#define TRY(call, ...)                                         \
    do {                                                       \
        if (!shop->failed)                                     \
            workshop_note(shop, call(__VA_ARGS__, shop->err)); \
    } while (0)

struct block workshop_reserve(struct workshop *shop, struct buffer *buffer, size_t rows,
                              size_t columns)
{
    TRY(linalg_device_reserve, &shop->linalg, buffer, rows, columns);
    return shop->failed ? (struct block){0} : buffer->block;
}

struct block block_part(struct block block, size_t row, size_t rows, size_t column, size_t columns)
{
    return block.data
               ? (struct block){dense_column(block, column) + row, rows, columns, block.stride}
               : block;
}

void workshop_copy(struct workshop *shop, struct block to, struct block from)
{
    TRY(shop->linalg.algebra->copy, shop->linalg.context, to, from);
}

void workshop_multiply(struct workshop *shop, struct block product, struct block left,
                       struct block right, unsigned how, double keep)
{
    TRY(shop->linalg.algebra->multiply, shop->linalg.context, product, left, right, how, keep);
}

void workshop_solve(struct workshop *shop, struct block matrix, struct block right)
{
    TRY(shop->linalg.algebra->solve, shop->linalg.context, matrix, right);
}

void workshop_combine(struct workshop *shop, struct block to, struct block from,
                      const struct stencil *stencil, bool across, bool add)
{
    TRY(shop->ops->combine, shop->context, to, from, stencil, across, add);
}

void cover_wavefronts(struct workshop *shop, struct block to, const struct beam *rows,
                      const struct beam *columns)
{
    struct layer_model layers = {shop->geometry->atmosphere.heights.list_count, shop->strengths,
                                 shop->table};
    struct crossings a = {0}, b = {0};
    TRY(beam_crossings, rows, shop->geometry, &a);
    TRY(beam_crossings, columns, shop->geometry, &b);
    TRY(shop->ops->fill, shop->context, to, &layers, a, b);
    free(a.xy);
    free(b.xy);
}

void cover_slopes_and_wavefront(struct workshop *shop, struct block to,
                                const struct sensor_model *sensor, const struct beam *beam)
{
    struct block points = workshop_reserve(shop, &shop->points, sensor->beam.count, beam->count);
    cover_wavefronts(shop, points, &sensor->beam, beam);
    workshop_combine(shop, to, points, &sensor->slopes, false, false);
}

void cover_slopes(struct workshop *shop, struct block to, const struct sensor_model *sensors,
                  size_t count, double noise, enum unknown_tilts tilts)
{
    for (size_t b = 0, column = 0; b < count; column += sensors[b++].slopes.count) {
        size_t columns = sensors[b].slopes.count;
        struct block own = workshop_reserve(shop, &shop->host, columns, columns);
        if (shop->failed)
            return;
        sensor_model_noise(&sensors[b], own, noise,
                           tilts == TILT_UNKNOWN_TO_ALL || (tilts == TILT_UNKNOWN_TO_LASERS &&
                                                            isfinite(sensors[b].beam.range)));
        workshop_copy(shop, block_part(to, column, columns, column, columns), own);
        for (size_t a = b, row = column; a < count; row += sensors[a++].slopes.count) {
            size_t rows = sensors[a].slopes.count;
            struct block half = workshop_reserve(shop, &shop->half, rows, sensors[b].beam.count);
            cover_slopes_and_wavefront(shop, half, &sensors[a], &sensors[b].beam);
            workshop_combine(shop, block_part(to, row, rows, column, columns), half,
                             &sensors[b].slopes, true, a == b);
        }
    }
}

void workshop_surfaces(struct workshop *shop, struct block to, const struct mirror_model *mirror,
                       struct block commands, const struct beam *beam)
{
    struct stencil surface = {0};
    TRY(mirror_model_surface, mirror, beam, &surface);
    workshop_combine(shop, to, commands, &surface, true, false);
    stencil_release(&surface);
}
