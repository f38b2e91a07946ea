/* Epilogues whose answers were worked out from the models' own formulas, with no help from the reference.
 * Every value, scale and bias starts as 1, and K is 16, so a global scale of x / 16 makes a sum x. */
#include "batch.h"
#include "format/numbers.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>

typedef struct known {
    void (*edit)(nv4_operands *operands);
    double (*answer)(int token, int column); /* NULL: `value` everywhere */
    double value;
    float gate, up, limit, alpha;
} known;

static bool inspect(const nv4_operands *operands, nv4_text *report)
{
    const known *row = operands->data.user;
    for (int token = 0; token < operands->host.tokens; token++) {
        for (int column = 0; column < nv4_output_of(&operands->problem)->columns; column++) {
            double wanted = row->answer ? row->answer(token, column) : row->value;
            double got = nv4_operands_output(operands, 0, token, column);
            if (fabs(got - wanted) <= 1e-5 * fabs(wanted))
                continue;
            nv4_text_printf(report, "token %d, column %d is %.9g; the known answer is %.9g\n", token, column, got,
                            wanted);
            return false;
        }
    }
    return true;
}

static void add(nv4_batch *batch, const char *problem, const known *row, const int64_t *routes)
{
    char text[256];
    snprintf(text, sizeof text, "%s,output=fp32", problem);
    nv4_batch_add_families(batch, (nv4_case){.problem = text,
                                             .data = {NV4_PATTERN_ONES, .routes = routes, .user = row},
                                             .once = true,
                                             .edit = row->edit,
                                             .inspect = inspect});
}

static void set_sums(nv4_operands *operands)
{
    const known *row = operands->data.user;
    operands->host.gate.global_scale[0].value = row->gate / 16;
    operands->host.weights.global_scale[0].value = row->up / 16;
    operands->host.clamp_limit = row->limit;
    operands->host.alpha = row->alpha;
}

Test(known_epilogues, activations)
{
    static const known gelu = {set_sums, .up = 2, .value = 1.9544997};
    /* The tanh form gives -0.3637. */
    static const known gelu_tail = {set_sums, .gate = -3, .up = 100, .value = -0.40496941};
    static const known oai = {set_sums, .gate = -1, .up = 2, .limit = 7, .alpha = 1.702F, .value = -0.46261270};
    static const known oai_clamped = {set_sums, .gate = 9, .up = -8, .limit = 7, .alpha = 1.702F, .value = -41.999719};
    /* A limit before the SiLU would give -3.523. */
    static const known step_clamped = {set_sums, .gate = 9, .up = -8, .limit = 2, .value = -4};
    static const known step = {set_sums, .gate = 1, .up = 1.5F, .limit = 2, .value = 1.0965879};
    nv4_batch batch = {0};
    add(&batch, "gemm:m=1,n=16,k=16,activation=gelu", &gelu, NULL);
    add(&batch, "dual:m=1,n=16,k=16,input=bf16,activation=gelu", &gelu_tail, NULL);
    add(&batch, "dual:m=1,n=16,k=16,input=fp16,activation=swiglu_oai", &oai, NULL);
    add(&batch, "dual:m=2,n=16,k=16,activation=swiglu_oai", &oai_clamped, NULL);
    add(&batch, "dual:m=1,n=16,k=16,input=bf16,activation=swiglustep", &step_clamped, NULL);
    add(&batch, "dual:m=2,n=16,k=16,activation=swiglustep", &step, NULL);
    cr_expect_eq(nv4_batch_run(&batch, "activations"), 0);
}

enum { STORED_ROWS = 140 };

/* Stored row r has the scale r % 7 + 1, and the bias r. */
static void number_stored_rows(nv4_operands *operands)
{
    uint8_t scales[STORED_ROWS];
    for (int row = 0; row < STORED_ROWS; row++) {
        scales[row] = nv4_e4m3_encode((float)(row % 7 + 1));
        ((float *)operands->host.weights.bias)[row] = (float)row;
    }
    cr_assert_eq(nvfp4_host_convert_scales(scales, NVFP4_SCALES_ROW_MAJOR, STORED_ROWS, 16,
                                           operands->problem.weight_scale_layout,
                                           (void *)operands->host.weights.scales),
                 NVFP4_OK);
    set_sums(operands);
}

static double even_row_squared_times_odd_row(int token, int column)
{
    (void)token;
    int even = 2 * column, odd = even + 1;
    double gate = 2 * (even % 7 + 1) + even, up = 3 * (odd % 7 + 1) + odd;
    return gate * gate * up;
}

Test(known_epilogues, interleaved_rows)
{
    static const known rows = {number_stored_rows, even_row_squared_times_odd_row, .gate = 2, .up = 3};
    nv4_batch batch = {0};
    add(&batch, "dual:m=1,n=70,k=16,input=bf16,activation=relu2,bias=1,interleaved=1", &rows, NULL);
    add(&batch, "dual:m=1,n=70,k=16,input=fp16,activation=relu2,bias=1,interleaved=1,weight_scales=swizzled", &rows,
        NULL);
    add(&batch, "dual:m=3,n=70,k=16,activation=relu2,bias=1,interleaved=1,weight_scales=swizzled", &rows, NULL);
    cr_expect_eq(nv4_batch_run(&batch, "interleaved"), 0);
}

static void number_biases(nv4_operands *operands)
{
    for (int i = 0; i < 3 * 20; i++)
        ((float *)operands->host.weights.bias)[i] = (float)i;
}

/* Token 0 is expert 0's, and the others are expert 2's. */
static double sum_plus_numbered_bias(int token, int column)
{
    return 16 + (token == 0 ? 0 : 2 * 20) + column;
}

Test(known_epilogues, a_bias_for_each_expert)
{
    static const known biases = {number_biases, .answer = sum_plus_numbered_bias};
    static const int64_t offsets[] = {0, 1, 1, 3};
    nv4_batch batch = {0};
    add(&batch, "experts:m=3,n=20,k=16,experts=3,bias=1", &biases, offsets);
    cr_expect_eq(nv4_batch_run(&batch, "experts' biases"), 0);
}

/* Each product's sum is its input's value. Expert e adds e to its gate, 1 to its up and 3 e to its output.
 * A token's slots have the weights 0.5, 2 and 100, and lead to expert 1, expert 2 and none. */
static void set_layer(nv4_operands *operands)
{
    static const float route_weights[] = {0.5F, 2, 100};
    static const int32_t map[] = {2, -1, 7, 1};
    nv4_call *call = &operands->host;
    call->gate.global_scale[0].value = call->weights.global_scale[0].value = call->down.global_scale[0].value = 0x1p-4F;
    for (int i = 0; i < 3 * 16; i++) {
        int expert = i / 16;
        nv4_float_store((void *)call->gate.bias, operands->problem.input_type, i, expert);
        nv4_float_store((void *)call->down.bias, operands->problem.input_type, i, 3 * expert);
    }
    for (int slot = 0; slot < 3 * call->tokens; slot++)
        ((float *)call->route_weights)[slot] = route_weights[slot % 3];
    if (call->expert_map)
        call->expert_map = nv4_operands_add(operands, map, sizeof map);
}

Test(known_epilogues, layers)
{
    /* 0.5 ((1 + 1) (1 + 1) + 3) + 2 ((1 + 2) (1 + 1) + 6) */
    static const known on_output = {set_layer, .value = 27.5};
    /* (0.5 + 1) (0.5 + 1) + 3 + (2 + 2) (2 + 1) + 6 */
    static const known on_input = {set_layer, .value = 23.25};
    static const int64_t local[] = {1, 2, -1, 1, 2, 3}, global[] = {3, 0, 1, 3, 0, 2};
    nv4_batch batch = {0};
    for (int tokens = 1; tokens <= 2; tokens++) {
        for (int mapped = 0; mapped <= 1; mapped++) {
            char text[256];
            snprintf(text, sizeof text,
                     "moe:tokens=%d,hidden=16,inter=16,experts=3,topk=3,activation=none,bias=1,global_experts=%d,"
                     "route_weights=%s",
                     tokens, 4 * mapped, tokens - mapped == 1 ? "input" : "output");
            add(&batch, text, tokens - mapped == 1 ? &on_input : &on_output, mapped ? global : local);
        }
    }
    cr_expect_eq(nv4_batch_run(&batch, "layers"), 0);
}

static void number_residual(nv4_operands *operands)
{
    int64_t columns = nv4_output_of(&operands->problem)->columns;
    for (int64_t i = 0; i < operands->host.tokens * columns; i++) {
        int64_t token = i / columns;
        ((float *)operands->host.residual)[i] = (float)(-1000 * token - i % columns);
    }
}

static double square_plus_residual(int token, int column)
{
    return 256 - 1000 * token - column;
}

/* The residual is 2^-8 and the sum is 1 + 2^-9. Rounded first, the sum would be 1, and the result 1 again. */
static void set_near_tie(nv4_operands *operands)
{
    nv4_call *call = &operands->host;
    call->weights.global_scale[0].value = (1 + 0x1p-9F) / 16;
    for (int64_t i = 0; i < call->tokens * operands->problem.rows; i++)
        nv4_float_store((void *)call->residual, NVFP4_TYPE_BF16, i, 0x1p-8);
}

Test(known_epilogues, a_residual_comes_after_the_activation_and_before_the_rounding)
{
    static const known numbered = {number_residual, .answer = square_plus_residual};
    static const known near_tie = {set_near_tie, .value = 1 + 0x1p-7};
    static const int64_t ids[] = {0, -1, 1, -1, -1, 1};
    nv4_batch batch = {0};
    add(&batch, "gemm:m=1,n=20,k=16,activation=relu2,residual=1", &numbered, NULL);
    add(&batch, "gemm:m=70,n=20,k=16,input=bf16,activation=relu2,residual=1", &numbered, NULL);
    add(&batch, "moe:tokens=1,hidden=16,inter=16,experts=2,topk=2,gated=0,activation=none,residual=1", &numbered, ids);
    add(&batch, "moe:tokens=3,hidden=16,inter=16,experts=2,topk=2,gated=0,activation=none,residual=1", &numbered, ids);
    nv4_batch_add_families(&batch, (nv4_case){.problem = "gemm:m=1,n=20,k=16,input=bf16,residual=1",
                                              .data = {NV4_PATTERN_ONES, .seed = 1, .user = &near_tie},
                                              .edit = near_tie.edit,
                                              .inspect = inspect});
    cr_expect_eq(nv4_batch_run(&batch, "residuals"), 0);
}

/* Token t is (t + 1) times (1, -7, 1, -7, ...) times 2^10, whose squares overflow fp16, and whose root mean
 * square is 5 of those. The weights are (5, -10, 5, -10, ...). */
static void set_rows_to_normalize(nv4_operands *operands)
{
    nv4_call *call = &operands->host;
    nvfp4_type type = operands->problem.input_type;
    for (int64_t i = 0; i < 16 * call->tokens; i++) {
        int64_t token = i / 16;
        nv4_float_store((void *)call->input, type, i, (double)((token + 1) * (i % 2 ? -7 : 1) * 1024));
    }
    for (int i = 0; i < 16; i++)
        nv4_float_store((void *)call->norm_weight, type, i, i % 2 ? -10 : 5);
    call->norm_eps = 1e-6F;
}

Test(known_epilogues, norms)
{
    /* 8 (1 + 14) */
    static const known llama = {set_rows_to_normalize, .value = 120};
    /* 8 (6 + 63) / 5 */
    static const known gemma = {set_rows_to_normalize, .value = 110.4};
    static const known layer = {set_rows_to_normalize, .value = 16 * 120};
    /* Every x is 1, and the harness's eps is 3. */
    static const known with_eps = {.value = 8 * 8};
    static const int64_t ids[] = {0, -1, 1, -1, -1, 1};
    nv4_batch batch = {0};
    add(&batch, "gemm:m=1,n=20,k=16,input=fp16,norm=rms", &llama, NULL);
    add(&batch, "gemm:m=3,n=20,k=16,input=bf16,norm=rms_plus_one", &gemma, NULL);
    add(&batch, "dual:m=1,n=20,k=16,input=bf16,activation=none,norm=rms", &with_eps, NULL);
    add(&batch, "moe:tokens=1,hidden=16,inter=16,experts=2,topk=2,gated=0,activation=none,norm=rms", &layer, ids);
    add(&batch, "moe:tokens=3,hidden=16,inter=16,experts=2,topk=2,gated=0,activation=none,input=fp16,norm=rms", &layer,
        ids);
    cr_expect_eq(nv4_batch_run(&batch, "norms"), 0);
}
