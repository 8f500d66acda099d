#include "tools/basis/structure.h"

#include <math.h>

/*
 * Von Kármán's form holds 1 − c·x^ν·K_ν(x), with
 * ν = 5/6, which cancels for a large outer scale. Its integral over t^(ν−1)·e^(−t)·(1 − e^(−x²/4t))
 * does not, and the trapezoid rule in log t gives that to ten digits. Kolmogorov's form is the same
 * integral without e^(−t).
 */
double structure_function(double distance, double outer_scale)
{
    const double nu = 5.0 / 6, spacing = 0.4;
    double kolmogorov = 2 * pow(24.0 / 5 * tgamma(6.0 / 5), nu) * pow(distance, 2 * nu);
    if (outer_scale == 0 || distance == 0)
        return kolmogorov;
    double a = pow(M_PI * distance / outer_scale, 2), sum = 0;
    for (int i = (int)((fmin(log(a), 0) - 30) / spacing); i * spacing < 4; i++) {
        double t = exp(i * spacing);
        sum -= exp(nu * i * spacing - t) * expm1(-a / t);
    }
    return kolmogorov * sum * spacing / (pow(a, nu) * tgamma(1 - nu) / nu);
}
