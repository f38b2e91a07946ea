#include "kernels/product/tiling.h"

enum { TABLE_BYTES = 2 * 256 * 8, VECTOR_WORDS = 4, VECTOR_BYTES = 16, WARPGROUP_THREADS = 128 };
enum { TABLE_AND_SCALE_REGISTERS = 4 };

void nv4_lay_out_fp8(nv4_geometry *geometry, const nv4_target *target, int64_t k, int sums)
{
    nv4_fp8_layout *layout = &geometry->fp8;
    int threads = geometry->consumer_warps * NV4_WARP;
    layout->table_at = (int)nv4_round_up(geometry->shared_bytes, VECTOR_BYTES);
    layout->token_scales_at = layout->table_at + TABLE_BYTES;
    layout->token_scale_bytes = (int)(nv4_round_up(geometry->tokens, WARPGROUP_THREADS) * (int64_t)sizeof(float));
    layout->carried_at = layout->token_scales_at + threads / WARPGROUP_THREADS * layout->token_scale_bytes;
    layout->registers = TABLE_AND_SCALE_REGISTERS;
    geometry->shared_bytes = layout->carried_at;

    /* Laps of equal length cost no more than full ones, and lose less. */
    int64_t laps = nv4_ceil_div(k, NV4_FP8_CARRY);
    if (laps == 1)
        return;
    layout->carry_steps = (int)nv4_ceil_div(nv4_steps(geometry, k), laps);
    int64_t room = nv4_max(target->block_shared - layout->carried_at, 0) / VECTOR_BYTES / threads;
    int vectors = (int)nv4_min(room, sums / 2 / VECTOR_WORDS);
    layout->carried_words = vectors * VECTOR_WORDS;
    layout->registers += sums / 2 - layout->carried_words;
    geometry->shared_bytes += vectors * VECTOR_BYTES * threads;
}

void nv4_set_fp8_values(const nv4_fp8_layout *layout, nv4_values *values)
{
    nv4_set_number(values, "decode_table_at", layout->table_at);
    nv4_set_number(values, "token_scales_at", layout->token_scales_at);
    nv4_set_number(values, "token_scale_bytes", layout->token_scale_bytes);
    nv4_set_number(values, "carried_at", layout->carried_at);
    nv4_set_number(values, "carry_steps", layout->carry_steps);
    nv4_set_number(values, "carried_words", layout->carried_words);
}
