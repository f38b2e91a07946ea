/* Loading and launching, on a real GPU if there is one. */
#include "toy.h"

#include "base/arith.h"
#include "support/device.h"

#include <stdlib.h>

static const nv4_test_device *device;
static uint32_t *output;

static void set_up(void)
{
    device = nv4_test_device_at(nv4_test_device_count() - 1);
    nv4_test_use(device);
    output = nv4_test_alloc(sizeof *output);
}

static void tear_down(void)
{
    nv4_test_use(device);
    nv4_test_free(output);
}

TestSuite(launch, .init = set_up, .fini = tear_down, .timeout = 60);

static nv4_jit *open_on_device(nvfp4_compiler compiler)
{
    const nvfp4_context_options options = {
        .size = sizeof options, .device = device->ordinal, .compiler = compiler, .cache_dir = ""};
    nv4_jit *jit;
    assert_ok(nv4_jit_create(&options, &jit));
    return jit;
}

/* Also clears it. */
static uint32_t take_output(nvfp4_stream stream)
{
    uint32_t word = 0;
    cr_assert(nv4_test_synchronize(stream) && nv4_test_download(&word, output, sizeof word) &&
                  nv4_test_fill(output, 0, sizeof word),
              "%s", nv4_test_fault());
    return word;
}

static nv4_program *create(nv4_jit *jit, const nv4_recipe *recipe)
{
    nv4_program *program;
    assert_ok(nv4_program_create(jit, recipe, NV4_LOAD_COMPILE, &program));
    return program;
}

static void check_large_launch(nv4_jit *jit, int param_bytes)
{
    bool has_clusters = device->target.arch >= 90;
    nv4_recipe *recipe = toy_recipe(jit, 1);
    nv4_kernel_spec *spec = recipe->kernels;
    *spec = (nv4_kernel_spec){.name = "add",
                              .template_path = "add.ptx",
                              .threads = 64,
                              .cluster = has_clusters ? 2 : 1,
                              .shared_bytes = device->target.block_shared,
                              .param_bytes = param_bytes};
    nv4_set_number(&spec->values, "param_bytes", param_bytes);
    nv4_set_number(&spec->values, "shared_bytes", spec->shared_bytes);
    nv4_program *program = create(jit, recipe);

    uint32_t *params = nv4_test_calloc(1, (size_t)param_bytes);
    memcpy(params, (const void *)&output, sizeof output);
    take_output(NULL);
    for (uint32_t pass = 0; pass < 2; pass++) {
        params[param_bytes / 4 - 1] = 100 + pass;
        const nv4_launch launch = {.grid = {2, 1, 1}, .params = params, .overlaps = has_clusters && pass == 1};
        assert_ok(nv4_program_launch(program, &launch, NULL));
    }
    cr_expect_eq(take_output(NULL), 201, "with %d bytes of parameters", param_bytes);
    free(params);
    nv4_program_destroy(program);
}

static void check_tensor_map(nv4_jit *jit)
{
    unsigned char bytes[256];
    for (int i = 0; i < NV4_COUNT(bytes); i++)
        bytes[i] = (unsigned char)i;
    void *input = nv4_test_alloc(sizeof bytes);
    cr_assert(nv4_test_upload(input, bytes, sizeof bytes));
    nv4_recipe *recipe = toy_recipe(jit, 1);
    recipe->kernels[0] = (nv4_kernel_spec){
        .name = "box", .template_path = "box.ptx", .threads = 1, .shared_bytes = 256, .param_bytes = 136};
    nv4_program *program = create(jit, recipe);

    nv4_jit_device(jit)->driver->cuCtxSetCurrent(NULL);
    assert_ok(nv4_program_run(program, &(nv4_call){.input = input, .output = output}, NULL));
    nv4_test_use(device);
    cr_expect_eq(take_output(NULL), 0x57565554);
    nv4_program_destroy(program);
    nv4_test_free(input);
}

Test(launch, both_compilers_give_kernels_all_that_a_spec_can_ask_for)
{
    for (int compiler = NVFP4_COMPILER_NVJITLINK; compiler <= NVFP4_COMPILER_NVRTC; compiler++) {
        nv4_jit *jit = open_on_device((nvfp4_compiler)compiler);
        const int sizes[] = {12, 4096, 8200, NV4_MAX_PARAM_BYTES};
        for (int i = 0; i < NV4_COUNT(sizes); i++)
            check_large_launch(jit, sizes[i]);
        if (device->target.arch >= 90)
            check_tensor_map(jit);
        nv4_jit_destroy(jit);
    }
}

Test(launch, a_thread_needs_no_context_and_keeps_the_one_it_has)
{
    nv4_jit *jit = open_on_device(NVFP4_COMPILER_AUTO);
    const nv4_driver *driver = nv4_jit_device(jit)->driver;
    nvfp4_stream stream = nv4_test_stream_create();
    CUcontext other;
    cr_assert_eq(driver->cuCtxCreate(&other, 0, nv4_jit_device(jit)->handle), CUDA_SUCCESS);
    cr_assert_eq(driver->cuCtxPopCurrent(&other), CUDA_SUCCESS);
    const struct {
        CUcontext current;
        nvfp4_stream stream;
        bool runs;
    } cases[] = {{NULL, NULL, true}, {NULL, stream, true}, {other, stream, true}, {other, NULL, false}};
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        nv4_test_use(device);
        take_output(NULL);
        driver->cuCtxSetCurrent(cases[i].current);
        nv4_program *program = create(jit, toy_recipe(jit, 10 + i));
        nvfp4_status status = nv4_program_run(program, &(nv4_call){.output = output}, cases[i].stream);
        cr_expect_eq(status, cases[i].runs ? NVFP4_OK : NVFP4_ERROR_INVALID_ARGUMENT, "case %d: %s", i,
                     nvfp4_last_error());
        CUcontext after;
        driver->cuCtxGetCurrent(&after);
        cr_expect_eq(after, cases[i].current);
        nv4_test_use(device);
        cr_expect_eq(take_output(cases[i].stream), cases[i].runs ? 10U + (unsigned)i : 0, "case %d", i);
        nv4_program_destroy(program);
    }
    driver->cuCtxDestroy(other);
    nv4_test_stream_destroy(stream);
    nv4_jit_destroy(jit);
}

Test(launch, loading_does_not_break_a_capture)
{
    nv4_jit *jit = open_on_device(NVFP4_COMPILER_AUTO);
    nvfp4_stream stream = nv4_test_stream_create();
    take_output(NULL);
    nv4_test_capture_begin(stream);
    nv4_program *program = create(jit, toy_recipe(jit, 2));
    const nv4_sim *sim = nv4_test_sim();
    if (sim)
        sim->reset_calls();
    assert_ok(nv4_program_run(program, &(nv4_call){.output = output}, stream));
    if (sim)
        cr_expect_eq(sim->calls(NULL), 1, "a run only launches");
    nv4_program_destroy(program);
    nv4_test_graph graph = nv4_test_capture_end(stream, NULL);
    cr_expect_eq(take_output(stream), 0);
    cr_assert(nv4_test_graph_launch(graph, stream));
    cr_expect_eq(take_output(stream), 2);
    nv4_test_graph_destroy(graph);
    nv4_test_stream_destroy(stream);
    nv4_jit_destroy(jit);
}
