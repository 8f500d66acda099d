#include "tools/basis/calculator.h"

#include "tools/inverse/lapack.h"

int calculator_open(struct calculator *calculator, struct device_id device, struct error *err)
{
    *calculator = (struct calculator){.on_card = device.kind == DEVICE_CUDA};
    return linalg_device_open(&calculator->linalg, device, false, err);
}

void calculator_close(struct calculator *calculator)
{
    for (size_t i = 0; i < ROOMS; i++)
        linalg_device_release(&calculator->linalg, &calculator->rooms[i]);
    linalg_device_close(&calculator->linalg);
}

int calculator_lend(struct calculator *calculator, enum room room, struct block host,
                    struct block *lent, struct error *err)
{
    struct linalg_device *linalg = &calculator->linalg;
    *lent = host;
    if (!calculator->on_card)
        return 0;
    if (linalg_device_reserve(linalg, &calculator->rooms[room], host.rows, host.columns, err) < 0)
        return -1;
    *lent = calculator->rooms[room].block;
    return linalg->algebra->copy(linalg->context, *lent, host, err);
}

int calculator_fetch(const struct calculator *calculator, struct block host, struct block lent,
                     struct error *err)
{
    const struct linalg_device *linalg = &calculator->linalg;
    return calculator->on_card ? linalg->algebra->copy(linalg->context, host, lent, err) : 0;
}

int calculator_multiply(struct calculator *calculator, struct block product, struct block left,
                        struct block right, unsigned how, struct error *err)
{
    const struct linalg_device *linalg = &calculator->linalg;
    struct block result;
    if (calculator_lend(calculator, ROOM_RESULT, product, &result, err) < 0 ||
        calculator_lend(calculator, ROOM_LEFT, left, &left, err) < 0 ||
        calculator_lend(calculator, ROOM_RIGHT, right, &right, err) < 0 ||
        linalg->algebra->multiply(linalg->context, result, left, right, how, 0, err) < 0)
        return -1;
    return calculator_fetch(calculator, product, result, err);
}

int calculator_decompose(struct calculator *calculator, struct block matrix, double *values,
                         struct error *err)
{
    if (!calculator->on_card)
        return lapack_symmetric_eigen(matrix, values, err);
    const struct algebra *algebra = calculator->linalg.algebra;
    void *context = calculator->linalg.context;
    /* The eigenvalues come sorted upward, so the matrix is negated to have the largest first. */
    for (size_t i = 0; i < matrix.rows; i++)
        values[i] = -1;
    struct block lent;
    if (algebra->check_size(context, DECOMPOSE_EIGEN, matrix.rows, matrix.rows, err) < 0 ||
        calculator_lend(calculator, ROOM_RESULT, matrix, &lent, err) < 0 ||
        algebra->scale_columns(context, lent, lent, values, err) < 0 ||
        algebra->eigen(context, lent, values, err) < 0)
        return -1;
    for (size_t i = 0; i < matrix.rows; i++)
        values[i] = -values[i];
    return calculator_fetch(calculator, matrix, lent, err);
}
