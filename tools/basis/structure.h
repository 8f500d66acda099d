/* The structure function of the turbulent phase. */
#ifndef TOOLS_BASIS_STRUCTURE_H
#define TOOLS_BASIS_STRUCTURE_H

/* In rad², for a distance and an outer scale in units of r₀. An outer scale of 0 is infinite. */
double structure_function(double distance, double outer_scale);

#endif
