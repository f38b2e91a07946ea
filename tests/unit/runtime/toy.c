#include "toy.h"

#include "base/arith.h"
#include "kernels/variant.h"

char toy_comment[] = "// a";
atomic_int toy_renders;

const nv4_file nv4_template_files[] = {
    {"comment.ptx", toy_comment},
    {"idle.ptx", "#param value\n// ${value}\nret;\n"},
    {"store.ptx", "#param value\n#include \"comment.ptx\"\n.reg .b64 out;\n.reg .b32 word;\n"
                  "ld.param.b64 out, [${params}];\n"
                  "mov.b32 word, ${value}; // for sm_${features}\n"
                  "st.global.b32 [out], word;\n"
                  "ret;\n"},
    /* Adds the block's last parameter word to the output, by way of the far end of shared memory. */
    {"add.ptx", "#param param_bytes, shared_bytes\n"
                ".reg .b64 out;\n.reg .b32 word, sum, far, thread, block;\n.reg .pred idle;\n"
                "#if features >= 90\n"
                "griddepcontrol.wait;\n"
                "#end\n"
                "mov.u32 thread, %tid.x;\nmov.u32 block, %ctaid.x;\nor.b32 thread, thread, block;\n"
                "setp.ne.u32 idle, thread, 0;\n@idle bra done;\n"
                "ld.param.b64 out, [${params}];\n"
                "ld.param.b32 word, [${params} + ${param_bytes - 4}];\n"
                "mov.u32 far, shared_memory;\n"
                "st.volatile.shared.b32 [far + ${shared_bytes - 4}], word;\n"
                "ld.volatile.shared.b32 word, [far + ${shared_bytes - 4}];\n"
                "and.b32 far, far, 1023;\nadd.u32 word, word, far;\n"
                "ld.global.b32 sum, [out];\nadd.u32 sum, sum, word;\nst.global.b32 [out], sum;\n"
                "done:\nret;\n"},
    /* Copies word 1 of a box at (16, 1) to the output, whose address follows the tensor map. */
    {"box.ptx", ".reg .b64 map, out;\n.reg .b32 box, barrier, word, x, y;\n.reg .pred landed;\n"
                "mov.b64 map, ${params};\ncvta.param.u64 map, map;\n"
                "ld.param.b64 out, [${params} + 128];\n"
                "mov.u32 box, shared_memory;\nadd.u32 barrier, box, 128;\nmov.b32 x, 16;\nmov.b32 y, 1;\n"
                "mbarrier.init.shared::cta.b64 [barrier], 1;\n"
                "fence.proxy.async;\n"
                "mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier], 32;\n"
                "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
                " [box], [map, {x, y}], [barrier];\n"
                "wait:\nmbarrier.try_wait.parity.shared::cta.b64 landed, [barrier], 0;\n@!landed bra wait;\n"
                "ld.shared.b32 word, [box + 4];\nst.global.b32 [out], word;\nret;\n"},
    {NULL, NULL}};

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)problem;
    (void)target;
    return NULL;
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knobs)
{
    (void)problem;
    return knobs[0] == 3 && target->lacks_nvrtc ? "value 3 needs NVRTC" : NULL;
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knobs)
{
    (void)problem;
    (void)target;
    return knobs[0];
}

static void prepare(nv4_recipe *recipe)
{
    int value = recipe->variant.knobs[0];
    recipe->kernel_count = 1;
    recipe->kernels[0] = (nv4_kernel_spec){
        .name = "toy", .template_path = "store.ptx", .threads = 1, .param_bytes = 8, .needs_nvrtc = value == 3};
    nv4_set_number(&recipe->kernels[0].values, "value", value);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    if (strcmp(recipe->kernels[0].template_path, "box.ptx") != 0)
        return launcher->launch(launcher, &(nv4_launch){.grid = {1, 1, 1}, .params = (const void *)&call->output});
    struct {
        nv4_tensor_map map;
        void *output;
    } params = {.output = call->output};
    const nv4_tensor_view view = {
        .base = call->input, .element_bytes = 1, .rank = 2, .sizes = {48, 4}, .strides = {64}, .box = {16, 2}};
    NV4_TRY(launcher->encode(launcher, &view, &params.map));
    return launcher->launch(launcher, &(nv4_launch){.grid = {1, 1, 1}, .params = &params});
}

static const int values[] = {1, 2, 3};
static const nv4_knob knob = {"value", values, NV4_COUNT(values)};

#define TOY_MEMBERS                                                                                                  \
    .knobs = &knob, .knob_count = 1, .takes = takes, .check = check, .estimate_us = estimate_us, .prepare = prepare, \
    .run = run

const nv4_family toy_family = {.name = "toy", TOY_MEMBERS};
const nv4_family risky_family = {.name = "risky", .unproven = true, TOY_MEMBERS};

const nv4_family *__wrap_nv4_family_at(int index);
const nv4_family *__wrap_nv4_family_at(int index)
{
    static const nv4_family *const families[] = {&toy_family, &risky_family, NULL};
    return families[nv4_min(index, 2)];
}

__typeof__(nv4_template_render) __real_nv4_template_render, __wrap_nv4_template_render;
nvfp4_status __wrap_nv4_template_render(const nv4_file *files, const char *path, const nv4_values *given, nv4_text *out)
{
    toy_renders++;
    return __real_nv4_template_render(files, path, given, out);
}

nvfp4_problem toy_problem(void)
{
    nvfp4_problem problem;
    if (nv4_problem_parse("gemv:m=8,k=64", &problem) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
    return problem;
}

nv4_recipe *toy_recipe(const nv4_jit *jit, int value)
{
    static _Thread_local nv4_recipe recipes[8];
    static _Thread_local unsigned next;
    nv4_recipe *recipe = &recipes[next++ % 8];
    const nvfp4_problem problem = toy_problem();
    nv4_recipe_prepare(&problem, nv4_jit_target(jit), &(nv4_variant){&toy_family, {value}}, recipe);
    return recipe;
}

nv4_jit *open_jit(const char *arch, const char *folder, nvfp4_compiler compiler)
{
    const nvfp4_context_options options = {
        .size = sizeof options, .compiler = compiler, .arch = arch, .cache_dir = folder, .log = test_log.callback};
    nv4_jit *jit;
    if (nv4_jit_create(&options, &jit) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
    return jit;
}
