#include "jit/parallel.h"
#include "jit/state.h"

#include <stdlib.h>

typedef struct batch {
    const nv4_program_request *requests;
    int count;
    nv4_load_mode mode;
} batch;

/* `index` counts through the kernels of all the requests. */
static nvfp4_status acquire_kernel(void *shared, int index)
{
    const batch *b = shared;
    const nv4_program_request *request = b->requests;
    for (; request + 1 < b->requests + b->count && index >= request->recipe->kernel_count; request++)
        index -= request->recipe->kernel_count;
    nv4_program *program = *request->program;
    return nv4_kernel_acquire(program->jit, &program->recipe.kernels[index], &program->recipe.target, b->mode,
                              &program->uses[index]);
}

static nvfp4_status acquire_all(nv4_jit *jit, batch *b)
{
    int kernel_count = 0;
    for (int i = 0; i < b->count; i++) {
        nv4_program *program = *b->requests[i].program = calloc(1, sizeof *program);
        if (!program)
            return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %d programs", b->count);
        program->jit = jit;
        program->recipe = *b->requests[i].recipe;
        kernel_count += program->recipe.kernel_count;
    }
    if (b->mode != NV4_LOAD_CACHE_ONLY)
        return nv4_parallel_for(kernel_count, acquire_kernel, b);
    for (int i = 0; i < kernel_count; i++)
        NV4_TRY(acquire_kernel(b, i));
    return NVFP4_OK;
}

nvfp4_status nv4_program_create_many(nv4_jit *jit, const nv4_program_request *requests, int count, nv4_load_mode mode)
{
    for (int i = 0; i < count; i++)
        *requests[i].program = NULL;
    nvfp4_status status = acquire_all(jit, &(batch){requests, count, mode});
    for (int i = 0; i < count; i++) {
        nv4_program **program = requests[i].program;
        for (int kernel = 0; *program && kernel < requests[i].recipe->kernel_count; kernel++) {
            if (!(*program)->uses[kernel].kernel) {
                nv4_program_destroy(*program);
                *program = NULL;
            }
        }
    }
    return status;
}

nvfp4_status nv4_program_create(nv4_jit *jit, const nv4_recipe *recipe, nv4_load_mode mode, nv4_program **program)
{
    return nv4_program_create_many(jit, &(nv4_program_request){recipe, program}, 1, mode);
}

void nv4_program_keep(nv4_program *program)
{
    for (int i = 0; i < program->recipe.kernel_count; i++)
        nv4_kernel_keep(program->jit, &program->uses[i]);
}

void nv4_program_destroy(nv4_program *program)
{
    if (!program)
        return;
    for (int i = 0; i < NV4_MAX_KERNELS; i++)
        if (program->uses[i].kernel)
            nv4_kernel_release(program->jit, program->uses[i].kernel);
    free(program);
}

const nv4_recipe *nv4_program_recipe(const nv4_program *program)
{
    return &program->recipe;
}

int nv4_program_attribute(const nv4_program *program, CUfunction_attribute attribute)
{
    int most = 0;
    for (int i = 0; i < program->recipe.kernel_count; i++) {
        int value = 0;
        program->jit->device.driver->cuFuncGetAttribute(&value, attribute, program->uses[i].kernel->function);
        most = value > most ? value : most;
    }
    return most;
}

bool nv4_program_is_cramped(const nv4_program *program)
{
    for (int i = 0; i < program->recipe.kernel_count; i++)
        if (program->uses[i].kernel->is_cramped)
            return true;
    return false;
}
