#include "tools/tune/moved_mirror.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The reach of the Lanczos kernel that interpolates between actuators, in pitches. */
enum { REACH = 3 };
/* Of the least singular value that the mirror had before it moved, and at least of the largest. */
static const double FLOOR_SHARE = 0.7, FLOOR_SHARE_OF_LARGEST = 1e-2;

double *matrix_widened(const struct matrix_view *view)
{
    double *wide = calloc(view->rows * view->columns, sizeof *wide);
    for (size_t row = 0; wide && row < view->rows; row++)
        for (size_t column = 0; column < view->columns; column++)
            wide[row * view->columns + column] =
                view->data[row * view->row_stride + column * view->column_stride];
    return wide;
}

void matrix_product(const double *a, const double *b, double *out, size_t rows, size_t inner,
                    size_t columns)
{
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, (int)columns, (int)inner, 1,
                a, (int)inner, b, (int)columns, 0, out, (int)columns);
}

/* As matrix_product, with a [inner][rows]. */
static void transposed_product(const double *a, const double *b, double *out, size_t rows,
                               size_t inner, size_t columns)
{
    cblas_dgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)rows, (int)columns, (int)inner, 1, a,
                (int)rows, b, (int)columns, 0, out, (int)columns);
}

int moved_mirror_init(struct moved_mirror *model, const struct matrix_view *response,
                      const struct matrix_view *shapes, size_t width, struct error *err)
{
    *model = (struct moved_mirror){.width = width,
                                   .height = shapes->rows / width,
                                   .actuators = shapes->rows,
                                   .modes = shapes->columns,
                                   .inputs = response->rows,
                                   .response = matrix_widened(response),
                                   .shapes = matrix_widened(shapes),
                                   .moved = matrix_widened(shapes)};
    return model->response && model->shapes && model->moved ? 0 : fail_memory(err);
}

void moved_mirror_release(struct moved_mirror *model)
{
    free(model->response);
    free(model->shapes);
    free(model->moved);
    free(model->overlaps);
}

double moved_mirror_unit(const struct moved_mirror *model)
{
    return 2 / fmax((double)model->width, (double)model->height);
}

static double lanczos(double distance)
{
    double angle = M_PI * distance;
    return fabs(angle) < 1e-9 ? 1 : REACH * sin(angle) * sin(angle / REACH) / (angle * angle);
}

/* Adds an actuator that now stands at (x, y) to the places around it. */
static void spread(struct moved_mirror *model, size_t actuator, double x, double y, double weight)
{
    for (int down = 1 - REACH; down <= REACH; down++) {
        for (int across = 1 - REACH; across <= REACH; across++) {
            double row = floor(y) + down, column = floor(x) + across;
            if (!(row >= 0 && row < (double)model->height && column >= 0 &&
                  column < (double)model->width))
                continue;
            size_t place = (size_t)row * model->width + (size_t)column;
            cblas_daxpy((int)model->modes, weight * lanczos(row - y) * lanczos(column - x),
                        model->shapes + actuator * model->modes, 1,
                        model->moved + place * model->modes, 1);
        }
    }
}

void moved_mirror_move(struct moved_mirror *model, struct pose pose)
{
    double unit = moved_mirror_unit(model), size = 1 + unit * pose.values[POSE_SCALE];
    double cosine = size * cos(unit * pose.values[POSE_TURN]),
           sine = size * sin(unit * pose.values[POSE_TURN]);
    double middle_x = ((double)model->width - 1) / 2, middle_y = ((double)model->height - 1) / 2;
    memset(model->moved, 0, model->actuators * model->modes * sizeof *model->moved);
    for (size_t row = 0; row < model->height; row++) {
        for (size_t column = 0; column < model->width; column++) {
            double x = (double)column - middle_x, y = (double)row - middle_y;
            spread(model, row * model->width + column,
                   middle_x + pose.values[POSE_X] + cosine * x - sine * y,
                   middle_y + pose.values[POSE_Y] + sine * x + cosine * y, size * size);
        }
    }
}

void moved_mirror_see(const struct moved_mirror *model, const double *matrix, double *seen)
{
    matrix_product(matrix, model->response, seen, model->modes, model->inputs, model->actuators);
}

struct inversion {
    double *tall;    /* [actuators][modes] */
    double *vectors; /* [modes][modes], an eigenvector in each row */
    double *inverse; /* [modes][modes] */
    double *values;  /* the squared singular values, the least first */
};

static int decompose(struct moved_mirror *model, struct pose pose, const struct inversion *room,
                     struct error *err)
{
    size_t modes = model->modes, actuators = model->actuators;
    moved_mirror_move(model, pose);
    matrix_product(model->overlaps, model->moved, room->tall, actuators, actuators, modes);
    transposed_product(model->moved, room->tall, room->vectors, modes, actuators, modes);
    if (LAPACKE_dsyevd(LAPACK_COL_MAJOR, 'V', 'L', (int)modes, room->vectors, (int)modes,
                       room->values) != 0)
        return fail_runtime(err, "the response of the moved mirror cannot be inverted");
    return 0;
}

static int prepare(struct moved_mirror *model, const struct inversion *room, struct error *err)
{
    size_t actuators = model->actuators;
    model->overlaps = calloc(actuators * actuators, sizeof *model->overlaps);
    if (!model->overlaps)
        return fail_memory(err);
    transposed_product(model->response, model->response, model->overlaps, actuators, model->inputs,
                       actuators);
    if (decompose(model, (struct pose){0}, room, err) < 0)
        return -1;
    model->floor = fmax(pow(FLOOR_SHARE, 2) * room->values[0],
                        pow(FLOOR_SHARE_OF_LARGEST, 2) * room->values[model->modes - 1]);
    return 0;
}

static int invert(struct moved_mirror *model, struct pose pose, const struct inversion *room,
                  double *matrix, struct error *err)
{
    size_t modes = model->modes, actuators = model->actuators;
    if ((!model->overlaps && prepare(model, room, err) < 0) ||
        decompose(model, pose, room, err) < 0)
        return -1;
    for (size_t i = 0; i < modes; i++)
        cblas_dscal((int)modes, 1 / sqrt(fmax(room->values[i], model->floor)),
                    room->vectors + i * modes, 1);
    transposed_product(room->vectors, room->vectors, room->inverse, modes, modes, modes);
    matrix_product(model->moved, room->inverse, room->tall, actuators, modes, modes);
    cblas_dgemm(CblasRowMajor, CblasTrans, CblasTrans, (int)modes, (int)model->inputs,
                (int)actuators, 1, room->tall, (int)modes, model->response, (int)actuators, 0,
                matrix, (int)model->inputs);
    return 0;
}

int moved_mirror_invert(struct moved_mirror *model, struct pose pose, double *matrix,
                        struct error *err)
{
    size_t modes = model->modes;
    struct inversion room = {.tall =
                                 calloc(model->actuators + 2 * modes + 1, modes * sizeof(double))};
    if (!room.tall)
        return fail_memory(err);
    room.vectors = room.tall + model->actuators * modes;
    room.inverse = room.vectors + modes * modes;
    room.values = room.inverse + modes * modes;
    int result = invert(model, pose, &room, matrix, err);
    free(room.tall);
    return result;
}
