#include "tests/support/plant.h"

#include "lib/io/array.h"
#include "lib/util/random.h"
#include "tests/support/wait.h"

const char *made_up_response(void)
{
    struct error err;
    struct array response;
    assert_ok(array_create(&response, shape_3d(7, 5, MADE_UP_ACTUATORS), ELEMENT_F32, &err) == 0,
              err);
    random_fill(&(struct random){4}, response.f32, response.count);
    assert_ok(array_save(&response, "made_up.fits", NULL, &err) == 0, err);
    array_free(&response);
    return "made_up.fits";
}

void await_updates(const char *name, uint64_t count)
{
    struct stream *stream;
    await_or_show((stream = stream_open_readonly(NULL, name, NULL)), name);
    uint64_t first = stream_count(stream);
    await_or_show(stream_count(stream) >= first + count, name);
    stream_close(stream);
}
