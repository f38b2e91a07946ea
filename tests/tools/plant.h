/* Plants a fault in the simulated GPU's copy of a kernel. */
#ifndef NV4_TESTS_PLANT_H
#define NV4_TESTS_PLANT_H

/* An nv4_sim_rewrite. `plan` is "KIND:TEXT", and each product kernel whose PTX holds TEXT then returns at once
 * ("wrong", which is also the fastest), stores to address 0 ("fault"), never ends ("hang") or stores 0 in place of an
 * fp32 NaN ("finite"). */
char *nv4_plant(const char *ptx, void *plan);

#endif
