#include "tests/support/tomography_bench.h"

#include <math.h>

#include "tests/support/daemon.h"
#include "tests/support/testing.h"

enum { GRID = 6, CELLS = GRID * GRID, SENSORS = 4, SIDE = 7, ACTUATORS = SIDE * SIDE, FINE = 8 };

static const double ARCSECOND = M_PI / 648000, PITCH = 0.5, PIXEL = 0.4;

static const char geometry[] =
    "telescope = { diameter = 4.3; };\n"
    "atmosphere = { r0 = 0.15; heights = [0, 6000]; strengths = [2, 1]; };\n"
    "sensors = {\n"
    "  a = { direction = [10, 0]; height = 20000; grid = 6; pitch = 0.5; pixel = 0.4; noise = "
    "0.05; };\n"
    "  b = { direction = [-5, 9]; height = 20000; grid = 6; pitch = 0.5; rotation = 90;\n"
    "        pixel = 0.4; noise = 0.05; };\n"
    "  c = { direction = [-5, -9]; height = 20000; grid = 6; pitch = 0.5; noise = 0.05; pixel = "
    "0.4; };\n"
    "  star = { grid = 6; pitch = 0.5; order = \"xyxy\"; pixel = 0.4; noise = 0.05; };\n"
    "};\n"
    "mirrors = {\n"
    "  ground = { grid = 7; pitch = 0.5; };\n"
    "  high = { grid = 7; pitch = 0.7; height = 6000; };\n"
    "};\n"
    "targets = { centre = {}; edge = { direction = [8, 0]; weight = 0.5; }; };\n";

void write_bench_geometry(const char *old, const char *fresh)
{
    const char *at = strstr(geometry, old);
    assert_non_null(at);
    write_text("geometry.cfg",
               textf("%.*s%s%s", (int)(at - geometry), geometry, fresh, at + strlen(old)));
}

/* Adds a poke's gradient at (x, y) of a sensor's own axes, in pixels along them. */
static void add_gradient(size_t sensor, size_t mode, double x, double y, double slopes[2])
{
    static const double directions[SENSORS][2] = {{10, 0}, {-5, 9}, {-5, -9}, {0, 0}};
    bool high = mode >= ACTUATORS, turned = sensor == 1;
    size_t column = mode % SIDE, row = mode % ACTUATORS / SIDE;
    double height = high ? 6000 : 0, pitch = high ? 0.7 : 0.5;
    double cone = sensor < 3 ? 1 - height / 20000 : 1;
    double u = cone * (turned ? -y : x) + height * directions[sensor][0] * ARCSECOND -
               ((double)column - 3) * pitch;
    double v = cone * (turned ? x : y) + height * directions[sensor][1] * ARCSECOND -
               ((double)row - 3) * pitch;
    double rate = log(0.15) / (pitch * pitch);
    double size = (high ? HIGH_SCALE : GROUND_SCALE) * 1e-6 * exp(rate * (u * u + v * v)) * 2 *
                  rate * cone / (PIXEL * ARCSECOND * FINE * FINE);
    slopes[0] += size * (turned ? v : u);
    slopes[1] += size * (turned ? -u : v);
}

void save_bench_response(void)
{
    static float response[2 * ACTUATORS][SENSORS][2 * CELLS];
    for (size_t i = 0; i < (size_t)2 * ACTUATORS * SENSORS * CELLS; i++) {
        size_t cell = i % CELLS, sensor = i / CELLS % SENSORS, mode = i / CELLS / SENSORS;
        size_t column = cell % GRID, row = cell / GRID;
        double slopes[2] = {0};
        for (int fine_row = 0; fine_row < FINE; fine_row++)
            for (int fine = 0; fine < FINE; fine++)
                add_gradient(sensor, mode, ((double)column - 3 + (fine + 0.5) / FINE) * PITCH,
                             ((double)row - 3 + (fine_row + 0.5) / FINE) * PITCH, slopes);
        for (size_t axis = 0; axis < 2; axis++)
            response[mode][sensor][sensor == 3 ? 2 * cell + axis : axis * CELLS + cell] =
                (float)slopes[axis];
    }
    save_floats("response.fits", shape_2d((size_t)SENSORS * 2 * CELLS, (size_t)2 * ACTUATORS),
                response[0][0]);
}
