/* wgmma, for sm_90a: weights are decoded in registers, and TMA brings the input. */
#include "kernels/families.h"
#include "kernels/product/pipeline.h"

enum { TILE, TOKENS, ROW_BLOCKS, K_WARPS, DEPTH, STAGES, SPLIT, TEAM, STAGED };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 64, 128, 192, 256, 384),
    NV4_KNOB("tokens", 16, 32, 64, 96, 128, 160, 192, 256),
    NV4_KNOB("row_blocks", 1, 2),
    NV4_KNOB("k_warps", 1, 2),
    NV4_KNOB("depth", 1, 2),
    NV4_KNOB("stages", 3, 4, 5, 6),
    NV4_KNOB("split", 0, 1, 2, 3, 4, 6, 8),
    NV4_KNOB("team", 1, 2),
    NV4_KNOB("staged", 0, 1),
};

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    (void)problem;
    return (nv4_tiling){
        .wgmma = true,
        .staged = knob[STAGED],
        .tile = knob[TILE],
        .tokens = knob[TOKENS],
        .row_blocks = knob[ROW_BLOCKS],
        .k_warps = knob[K_WARPS],
        .depth = knob[DEPTH],
        .stages = knob[STAGES],
        .split = knob[SPLIT],
        .team = knob[TEAM],
    };
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (target->arch != 90 || !target->specific)
        return "wgmma needs sm_90a";
    if (problem->op == NV4_OP_MOE && nv4_likely_tokens(problem) == 1)
        return "an MoE layer with so few tokens runs slot by slot, which TMA cannot follow";
    return nv4_pipeline_takes(problem, target);
}

static bool tma_can_read_input(const nvfp4_problem *problem)
{
    if (problem->op == NV4_OP_MOE) /* the knob is about the down projection, whose input is ours */
        return true;
    return problem->input_type != NVFP4_TYPE_FP4 && problem->op != NV4_OP_GROUPED &&
           nv4_row_alignment(problem->alignment, nv4_problem_layout(problem, problem->tokens).input) == 16;
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (!knob[STAGED] && !tma_can_read_input(problem))
        return "staged=0 needs one 16-bit input matrix whose rows are aligned to 16 bytes";
    nv4_tiling tiling = tiling_of(problem, knob);
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

NV4_DEFINE_TENSOR_FAMILY(nv4_wgmma_family, "wgmma");
