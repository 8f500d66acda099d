/* Correlation for a group of windows, by the steps in sensor_math.h. It is part of window_body.h.
 */

/* A block of products takes this many shifts side by side, and columns. Its sums fill the FMA
 * units. */
enum { WIDE_BLOCK = 5, NARROW_BLOCK = 3, BLOCK_COLUMNS = 2 };

/* The places, of `size`, that a shift's overlap has in the window. */
struct span {
    ptrdiff_t first, end;
};

INLINE struct span overlap_span(ptrdiff_t shift, ptrdiff_t size)
{
    return (struct span){shift > 0 ? shift : 0, shift < 0 ? size + shift : size};
}

INLINE void clear_lanes(lanes *v, ptrdiff_t count)
{
    memset(v, 0, (size_t)count * sizeof *v);
}

/* Step 1. The spare columns become 0, so that a block may reach past the window. Returns the flux.
 */
INLINE lanes subtract_mean(struct search search, lanes level, lanes *pixels)
{
    ptrdiff_t height = search.height, area = search.width * height;
    lanes flux = splat(0);
    for (ptrdiff_t top = 0; top < area; top += height) {
        lanes column = splat(0);
        for (ptrdiff_t i = top; i < top + height; i++)
            column += pixel_counted(pixels[i], level);
        flux += column;
    }
    lanes mean = flux / splat((float)area);
    for (ptrdiff_t i = 0; i < area; i++)
        pixels[i] = pixel_counted(pixels[i], level) - mean;
    clear_lanes(pixels - SPARE_COLUMNS * height, SPARE_COLUMNS * height);
    clear_lanes(pixels + area, SPARE_COLUMNS * height);
    return flux;
}

/* The sum and the squares of those rows, for each column. */
INLINE void add_down_columns(struct search search, const lanes *u, struct span rows, lanes *columns)
{
    for (ptrdiff_t x = 0; x < search.width; x += ACROSS, u += ACROSS * search.height) {
        lanes sums[ACROSS] = {0}, squares[ACROSS] = {0};
        for (ptrdiff_t y = rows.first; y < rows.end; y++) {
            UNROLLED (i, ACROSS) {
                lanes v = u[(ptrdiff_t)i * search.height + y];
                sums[i] += v;
                squares[i] = fused(v, v, squares[i]);
            }
        }
        UNROLLED (i, ACROSS) {
            *columns++ = sums[i];
            *columns++ = squares[i];
        }
    }
}

/* Of step 2: the sum and the squares, for each shift. */
INLINE void add_overlaps(struct search search, const lanes *u, lanes *columns, lanes *overlaps)
{
    for (int dy = -search.reach_y; dy <= search.reach_y; dy++) {
        add_down_columns(search, u, overlap_span(dy, search.height), columns);
        for (int dx = -search.reach_x; dx <= search.reach_x; dx++) {
            struct span span = overlap_span(dx, search.width);
            lanes sum = splat(0), squares = sum;
            for (ptrdiff_t x = span.first; x < span.end; x++) {
                sum += columns[2 * x];
                squares += columns[2 * x + 1];
            }
            *overlaps++ = sum;
            *overlaps++ = squares;
        }
    }
}

/* Vectors of pixels, in columns that begin `height` apart. */
struct columns {
    const lanes *top;
    ptrdiff_t height;
};

/* totals[s] += Σ fixed(x, y)·moving(x + s, y), for each x below `count` in turn. */
INLINE void add_block(struct columns fixed, struct columns moving, size_t count, ptrdiff_t rows,
                      size_t shifts, lanes *totals)
{
    lanes sums[BLOCK_COLUMNS][WIDE_BLOCK] = {0};
    for (ptrdiff_t y = 0; y < rows; y++) {
        lanes own[BLOCK_COLUMNS];
        UNROLLED (x, count)
            own[x] = fixed.top[(ptrdiff_t)x * fixed.height + y];
        UNROLLED (i, shifts + count - 1) {
            lanes other = in_register(moving.top[(ptrdiff_t)i * moving.height + y]);
            UNROLLED (x, count)
                if (i >= x && i - x < shifts)
                    sums[x][i - x] = fused(own[x], other, sums[x][i - x]);
        }
    }
    UNROLLED (s, shifts)
        UNROLLED (x, count)
            totals[s] += sums[x][s];
}

/* The same, for up to BLOCK_COLUMNS of the columns that are `left`. */
INLINE void add_products(struct columns fixed, struct columns moving, ptrdiff_t left,
                         ptrdiff_t rows, size_t shifts, lanes *totals)
{
    if (left >= BLOCK_COLUMNS)
        add_block(fixed, moving, BLOCK_COLUMNS, rows, shifts, totals);
    else
        add_block(fixed, moving, 1, rows, shifts, totals);
}

/* The products of `shifts` shifts from `dx` on, for every dy. The columns stay in the L1 cache. */
INLINE void multiply_shifts(struct search search, const lanes *u, const lanes *bordered,
                            ptrdiff_t dx, size_t shifts, lanes *products)
{
    ptrdiff_t height = search.height, across = 2 * search.reach_x + 1;
    ptrdiff_t end = overlap_span(-dx, search.width).end;
    for (ptrdiff_t x = overlap_span(1 - dx - (ptrdiff_t)shifts, search.width).first; x < end;
         x += BLOCK_COLUMNS) {
        for (ptrdiff_t dy = -search.reach_y; dy <= search.reach_y; dy++) {
            struct span rows = overlap_span(dy, height);
            const lanes *top = bordered + (x + 1) * (height + 2) + 1 + rows.first - dy;
            add_products((struct columns){top, height + 2},
                         (struct columns){u + (x + dx) * height + rows.first, height}, end - x,
                         rows.end - rows.first, shifts,
                         products + (dy + search.reach_y) * across + dx + search.reach_x);
        }
    }
}

/* Of step 2. An odd number of shifts is some fives and threes, unless it is 1 or 7. */
INLINE void multiply_all_shifts(struct search search, const lanes *u, const lanes *bordered,
                                lanes *products)
{
    clear_lanes(products, (ptrdiff_t)search_shifts(search));
    for (ptrdiff_t left = 2 * search.reach_x + 1; left > 0;) {
        ptrdiff_t dx = search.reach_x + 1 - left;
        if (left % NARROW_BLOCK != 0 && left >= WIDE_BLOCK && left != 7) {
            multiply_shifts(search, u, bordered, dx, WIDE_BLOCK, products);
            left -= WIDE_BLOCK;
        } else if (left >= NARROW_BLOCK) {
            multiply_shifts(search, u, bordered, dx, NARROW_BLOCK, products);
            left -= NARROW_BLOCK;
        } else {
            multiply_shifts(search, u, bordered, dx, 1, products);
            left -= 1;
        }
    }
}

INLINE float overlap_pixels(struct search search, int dx, int dy)
{
    return (float)((search.width - abs(dx)) * (search.height - abs(dy)));
}

/* Each window's best shift, and what step 4 needs of it. */
struct best_shifts {
    float scores[LANES], places[LANES], dx[LANES], dy[LANES], means[LANES];
};

/* Step 3. */
INLINE void choose_shifts(struct search search, const float *shifts, const lanes *overlaps,
                          const lanes *products, lanes variation, struct best_shifts *best)
{
    lanes highest = splat(0), place = highest;
    size_t i = 0;
    for (int dy = -search.reach_y; dy <= search.reach_y; dy++) {
        for (int dx = -search.reach_x; dx <= search.reach_x; dx++, i++) {
            const float *values = shifts + i * SHIFT_VALUES * LANES;
            lanes score =
                shift_score((struct overlap){overlaps[2 * i], overlaps[2 * i + 1], products[i]},
                            overlap_pixels(search, dx, dy), load(values),
                            load(values + (1 + SHIFT_ITSELF) * LANES), variation);
            place = greater(place, where(score, highest, splat((float)i)));
            highest = greater(score, highest);
        }
    }
    store(best->scores, highest);
    store(best->places, place);
    for (size_t lane = 0; lane < LANES; lane++) {
        int at = (int)best->places[lane], across = 2 * search.reach_x + 1;
        int dx = at % across - search.reach_x, dy = at / across - search.reach_y;
        best->dx[lane] = (float)dx;
        best->dy[lane] = (float)dy;
        best->means[lane] =
            ((const float *)(overlaps + 2 * (size_t)at))[lane] / overlap_pixels(search, dx, dy);
    }
}

/*
 * to(x, y) = from(x + dx, y + dy) − mean on the overlap, and 0 elsewhere, where each lane has its
 * own shift along one axis. There is a pass for each shift that occurs.
 */
INLINE void move_back(struct search search, const lanes *from, const float *shifts, bool along_x,
                      lanes mean, lanes *to)
{
    ptrdiff_t height = search.height;
    clear_lanes(to, search.width * height);
    for (uint32_t left = (1U << LANES) - 1; left;) {
        float shift = shifts[__builtin_ctz(left)];
        uint32_t those = 0;
        for (size_t lane = 0; lane < LANES; lane++)
            those |= (uint32_t)(shifts[lane] == shift) << lane;
        left &= ~those;
        ptrdiff_t dx = along_x ? (ptrdiff_t)shift : 0, dy = along_x ? 0 : (ptrdiff_t)shift;
        struct span columns = overlap_span(-dx, search.width), rows = overlap_span(-dy, height);
        for (ptrdiff_t x = columns.first; x < columns.end; x++)
#pragma GCC unroll 4
            for (ptrdiff_t i = x * height + rows.first; i < x * height + rows.end; i++)
                to[i] += only(from[i + dx * height + dy] - mean, those);
    }
}

/* Step 4, for q as it lies on the template. The near shifts come in reverse order. */
INLINE void multiply_near(struct search search, const lanes *q, const lanes *bordered,
                          lanes near[NEAR_SHIFTS])
{
    ptrdiff_t height = search.height;
    clear_lanes(near, NEAR_SHIFTS);
    for (ptrdiff_t x = 0; x < search.width; x += BLOCK_COLUMNS)
        for (ptrdiff_t y = 0; y < 3; y++)
            add_products((struct columns){q + x * height, height},
                         (struct columns){bordered + x * (height + 2) + y, height + 2},
                         search.width - x, height, 3, near + 3 * y);
}

TARGET static void correlate(const struct window_form *form, const struct window_batch *group,
                             lanes level, lanes *room, const struct window_results *out)
{
    const struct search search = form->search;
    const struct group_scratch at = group_scratch_of(form);
    const lanes *bordered = (const void *)group->patterns;
    lanes *u = room + at.pixels, *overlaps = room + at.overlaps, near[NEAR_SHIFTS];
    store(out->fluxes, subtract_mean(search, level, u));
    add_overlaps(search, u, room + at.columns, overlaps);
    multiply_all_shifts(search, u, bordered, room + at.products);
    const lanes *variation = overlaps + search_shifts(search) / 2 * 2 + 1;
    struct best_shifts best;
    choose_shifts(search, group->shifts, overlaps, room + at.products, *variation, &best);
    move_back(search, u, best.dx, true, load(best.means), room + at.moved);
    move_back(search, room + at.moved, best.dy, false, splat(0), u);
    multiply_near(search, u, bordered, near);
    for (size_t lane = 0; lane < group->count; lane++) {
        struct best_shift own = {(int)best.dx[lane], (int)best.dy[lane], best.scores[lane],
                                 .flux = out->fluxes[lane],
                                 .variation = ((const float *)variation)[lane]};
        const float *values = group->shifts + (size_t)best.places[lane] * SHIFT_VALUES * LANES;
        struct template_shift shift = {.mean = values[lane]};
        for (size_t i = 0; i < NEAR_SHIFTS; i++) {
            own.near[i] = ((const float *)&near[NEAR_SHIFTS - 1 - i])[lane];
            shift.scales[i] = values[(1 + i) * LANES + lane];
        }
        struct shift_moments moments =
            correlation_moments(&own, &shift, overlap_pixels(search, 0, 0));
        out->sums[lane] = moments.sum;
        out->x[lane] = moments.x;
        out->y[lane] = moments.y;
    }
}
