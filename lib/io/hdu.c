#include "lib/io/hdu.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/io/tiles.h"
#include "lib/util/log.h"

enum { MAX_LISTED = 8, MAX_LISTED_AXES = 4 };

struct image {
    int number;
    char name[FLEN_VALUE];
    long version;
    int axes;
    LONGLONG size[FITS_MAX_AXES];
};

/* The first few images of a kind, and how many there are. */
struct list {
    size_t count;
    struct image images[MAX_LISTED];
};

/* False if the current HDU is a table, or has no pixels. */
static bool describe(struct fits *fits, struct image *image)
{
    int status = 0, kind = 0;
    *image = (struct image){.version = 1};
    if (fits_get_hdu_type(fits->file, &kind, &status) || kind != IMAGE_HDU ||
        fits_get_img_paramll(fits->file, FITS_MAX_AXES, NULL, &image->axes, image->size, &status))
        return false;
    for (int axis = 0; axis < image->axes && axis < FITS_MAX_AXES; axis++)
        if (image->size[axis] == 0)
            return false;
    fits_get_hdu_num(fits->file, &image->number);
    image->number--;
    if (fits_read_key_str(fits->file, "EXTNAME", image->name, NULL, &status) && image->number == 0)
        strcpy(image->name, "PRIMARY");
    status = 0;
    fits_read_key_lng(fits->file, "EXTVER", &image->version, NULL, &status);
    return image->axes > 0;
}

static bool is_number(const char *text)
{
    return *text && text[strspn(text, "0123456789")] == '\0';
}

static bool fits_choice(const struct image *image, const char *choice)
{
    if (is_number(choice))
        return strtol(choice, NULL, 10) == image->number;
    size_t length = strlen(image->name);
    if (!*choice || strcasecmp(choice, image->name) == 0)
        return true;
    if (strncasecmp(choice, image->name, length) != 0 || choice[length] != ',')
        return false;
    const char *version = choice + length + 1 + strspn(choice + length + 1, " ");
    return is_number(version) && strtol(version, NULL, 10) == image->version;
}

static void add(struct list *list, const struct image *image)
{
    if (list->count < MAX_LISTED)
        list->images[list->count] = *image;
    list->count++;
}

/* Such as "[0] PRIMARY of 2, [1] RESPONSE of 12x4". */
struct list_text {
    char text[640];
};

static struct list_text list_text(const struct list *list)
{
    struct list_text result = {""};
    FILE *out = fmemopen(result.text, sizeof result.text - 1, "w");
    if (!out)
        return result;
    for (size_t i = 0; i < list->count && i < MAX_LISTED; i++) {
        const struct image *image = &list->images[i];
        fprintf(out, "%s[%d] %s%sof ", i ? ", " : "", image->number, image->name,
                *image->name ? " " : "");
        for (int axis = 0; axis < image->axes && axis < MAX_LISTED_AXES; axis++)
            fprintf(out, "%s%lld", axis ? "x" : "", image->size[axis]);
    }
    if (list->count > MAX_LISTED)
        fprintf(out, " and %zu more", list->count - MAX_LISTED);
    fclose(out);
    return result;
}

/* Gives 1 after moving to the next HDU, and 0 at the end of the file. */
static int move_on(struct fits *fits, struct error *err)
{
    int status = 0;
    LONGLONG end = 0;
    if (fits_get_hduaddrll(fits->file, NULL, NULL, &end, &status) == 0 &&
        (uint64_t)end == fits->bytes)
        return 0;
    if (tiles_check_header(fits, (uint64_t)end, err) < 0 ||
        fits_check(fits, fits_movrel_hdu(fits->file, 1, NULL, &status), err) < 0)
        return -1;
    return 1;
}

int hdu_choose(struct fits *fits, const char *choice, bool warn, struct error *err)
{
    const char *path = fits->path;
    struct list all = {0}, fitting = {0};
    struct error damage = {0};
    int moved = 1;
    while (moved > 0) {
        struct image image;
        if (describe(fits, &image)) {
            add(&all, &image);
            if (fits_choice(&image, choice))
                add(&fitting, &image);
        }
        moved = fitting.count && (!warn || is_number(choice)) ? 0 : move_on(fits, &damage);
    }
    /* Damage that lies behind the wanted image does no harm. */
    if (fitting.count == 0 && moved < 0)
        return error_format(err, damage.kind, "%s", damage.text), -1;
    if (all.count == 0)
        return fail_input(err, "%s: the file holds no image", path);
    if (fitting.count == 0)
        return fail_input(err, "%s has no image [%s]; it holds %s", path, choice,
                          list_text(&all).text);
    if (fitting.count > 1)
        log_warning("%s holds %zu images%s%s, and the first is used; choose one as in '%s[%d]': %s",
                    path, fitting.count, *choice ? " named " : "", choice, path,
                    fitting.images[1].number, list_text(&fitting).text);
    int status = 0;
    return fits_check(
        fits, fits_movabs_hdu(fits->file, fitting.images[0].number + 1, NULL, &status), err);
}
