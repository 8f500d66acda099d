#include "cli/mask_report.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "lib/util/json.h"

enum { MAP_COLUMNS = 80, DEAD_LISTED = 40 };

/* The mask as lines of `width`, of which each character shows `across` by `down` elements. */
struct map {
    size_t width, across, down;
};

static char map_character(const struct choice *choice, struct map map, size_t left, size_t top)
{
    size_t seen[MARK_DEAD + 1] = {0}, right = min_size(left + map.across, map.width);
    for (size_t y = top; y < top + map.down; y++)
        for (size_t x = left; x < right && y * map.width + x < choice->mask.count; x++)
            seen[choice->marks[y * map.width + x]]++;
    return seen[MARK_DEAD] ? 'X' : !seen[MARK_KEPT] ? '.' : seen[MARK_DROPPED] ? '+' : '#';
}

/*
 * A character is twice as high as it is wide. To keep its proportions, a small mask is printed with
 * spaces between its columns, and a large mask with half as many lines.
 */
static void print_map(const struct choice *choice)
{
    size_t count = choice->mask.count;
    bool image = shape_is_image(choice->mask.shape);
    size_t width = image ? choice->mask.shape.size[0] : min_size(count, MAP_COLUMNS);
    size_t height = divide_up(count, width),
           across = divide_up(max_size(width, height), MAP_COLUMNS);
    bool gaps = 2 * width <= MAP_COLUMNS;
    struct map map = {width, across, image && !gaps ? 2 * across : across};
    for (size_t top = 0; top < height; top += map.down) {
        for (size_t left = 0; left < width && top * width + left < count; left += map.across)
            printf("%s%c", gaps ? " " : "", map_character(choice, map, left, top));
        putchar('\n');
    }
    printf("# kept, . dropped, X dead; the top line is y = 0");
    if (map.down > 1)
        printf("; each character is %zu x %zu, and + is partly kept", map.across, map.down);
    putchar('\n');
}

static void print_dead(const struct choice *choice, const char *things)
{
    size_t width = choice->mask.shape.size[0], listed = 0;
    printf("dead %s:", things);
    for (size_t i = 0; i < choice->mask.count && listed < DEAD_LISTED; i++) {
        if (choice->marks[i] != MARK_DEAD)
            continue;
        printf("%s %zu", listed++ ? "," : "", i);
        if (shape_is_image(choice->mask.shape))
            printf(" at (%zu, %zu)", i % width, i / width);
    }
    if (listed < choice->dead)
        printf(", and %zu more that --json lists", choice->dead - listed);
    puts(listed ? "" : " none");
}

void mask_report_print(const struct choice *choice, const char *output, const char *things)
{
    print_map(choice);
    printf("%s: %s, %zu of %zu %s kept\n", output, shape_text(choice->mask.shape).text,
           choice->kept, choice->mask.count, things);
    printf("levels: typical %.4g, threshold %.4g, weakest kept %.4g", choice->typical,
           choice->threshold, choice->weakest_kept);
    if (isfinite(choice->strongest_dropped))
        printf(", strongest dropped %.4g", choice->strongest_dropped);
    putchar('\n');
    print_dead(choice, things);
}

int mask_report_json(const struct choice *choice, const char *output, struct error *err)
{
    struct shape shape = choice->mask.shape;
    json_t *dead = json_array(), *sizes = json_array();
    for (size_t i = 0; i < choice->mask.count; i++)
        if (choice->marks[i] == MARK_DEAD)
            json_array_append_new(dead, json_integer((json_int_t)i));
    for (size_t i = 0; i < shape.axes; i++)
        json_array_append_new(sizes, json_integer((json_int_t)shape.size[i]));
    return json_print(
        json_pack("{so so sI sI so so so so so}", "output", json_text(output), "shape", sizes,
                  "kept", (json_int_t)choice->kept, "total", (json_int_t)choice->mask.count,
                  "typical", json_finite(choice->typical), "threshold",
                  json_finite(choice->threshold), "weakest_kept", json_finite(choice->weakest_kept),
                  "strongest_dropped", json_finite(choice->strongest_dropped), "dead", dead),
        err);
}
