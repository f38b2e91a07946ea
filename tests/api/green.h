/* A green context on the first real GPU, apart from the tests so that it can use NVIDIA's cuda.h. */
#ifndef NV4_API_GREEN_H
#define NV4_API_GREEN_H

#include <stdbool.h>

typedef struct nv4_green {
    struct CUctx_st *context;
    struct CUstream_st *stream;
    int sm_count;
} nv4_green;

/* With the fewest SMs that the GPU allows. False if the driver has no green contexts. It is never destroyed. */
bool nv4_green_create(nv4_green *green);

#endif
